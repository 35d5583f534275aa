// Translates a thread's addresses to the host's, and checks their bounds and alignment.
#pragma once

#include "ptx/context.hpp"

namespace sim::ptx {

// A shared address holds, above this bit, zero for the thread's own block and else one more than a block's
// rank.
inline constexpr unsigned kRankShift = 24;

// Where a space starts among generic addresses. Global and constant addresses are generic already.
constexpr Word window_of(Space space) {
  if (space == Space::shared) return kSharedWindow;
  if (space == Space::local) return kLocalWindow;
  return space == Space::parameter ? kParameterWindow : 0;
}

constexpr Space space_of(Word generic) {
  for (Space space : {Space::shared, Space::local, Space::parameter}) {
    if ((generic & ~kWindowMask) == window_of(space)) return space;
  }
  return Space::global;
}

// Whether the bytes lie in a variable, or in the dynamic or reserved shared memory that the kernel has.
inline bool is_in_shared_variable(const Kernel& kernel, const Block& block, Word address, std::size_t size) {
  const Word last = address + size - 1;
  return address >= kernel.shared_begin && address <= last && last < block.shared.size() &&
         (last >= kernel.shared_gaps.size() || !kernel.shared_gaps[last]);
}

// All of translate() but its short cuts.
std::byte* translate_any(Context& context, Space space, Word address, std::size_t size, bool write,
                         unsigned lane);

// `size` is a power of two, and the alignment that the access needs. Stops the launch where it is illegal.
// The caller tells the monitor of the access.
inline std::byte* translate(Context& context, Space space, Word address, std::size_t size, bool write,
                            unsigned lane) {
  // A warp's lanes mostly go to one allocation, or to their own block's shared memory.
  if ((address & (size - 1)) == 0) {
    if (const std::vector<Region>& regions = context.regions[write];
        space == Space::global && !regions.empty()) {
      const Region& latest = regions.front();
      if (address >= latest.begin && address < latest.end && size <= latest.end - address)
        return latest.host + (address - latest.begin);
    }
    Block& block = *context.warp->block;
    if (space == Space::shared && is_in_shared_variable(context.kernel, block, address, size))
      return &block.shared[address];
  }
  return translate_any(context, space, address, size, write, lane);
}

// The same for a plain access, which this function tells the monitor of. A write may give its value.
std::byte* locate(Context& context, Space space, Word address, std::size_t size, bool write, unsigned lane,
                  const void* value = nullptr);

// A place in the block's shared memory, by the variable that it lies in or after.
std::string name_shared(const Context& context, Word address);

inline Word address_in(const Instruction& in, Word base) {
  return (base + in.offset) & low_bits(in.address_bits);
}

// Other streams and the host run at the same time, so these are the host's atomic operations, of 1 to 8
// bytes. All are sequentially consistent, which leaves fences nothing to do.
Word atomic_load(const std::byte* place, std::size_t size);
void atomic_store(std::byte* place, std::size_t size, Word value);
bool atomic_replace(std::byte* place, std::size_t size, Word expected, Word desired);

// Not every host has 128-bit atomics. Ours are atomic to one another, and in each half to everything else.
class WideLock {
 public:
  explicit WideLock(bool needed) : held_(needed) {
    if (held_) lock();
  }
  WideLock(const WideLock&) = delete;
  ~WideLock() {
    if (held_) unlock();
  }

 private:
  static void lock();
  static void unlock();

  bool held_;
};

}  // namespace sim::ptx
