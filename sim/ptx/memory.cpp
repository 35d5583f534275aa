#include "ptx/memory.hpp"

#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "ptx/monitor.hpp"
#include "ptx/source_names.hpp"

namespace sim::ptx {
namespace {

static_assert(std::endian::native == std::endian::little,
              "values are copied to and from device memory as they are");

// Keeps the search short in a kernel that walks through many allocations.
constexpr std::size_t kMostRegions = 64;

constinit std::mutex wide_mutex;

struct Access {
  Space space;
  Word address;
  std::size_t size;
  bool write;
  unsigned lane;

  bool within(Word begin, Word end) const {
    return address >= begin && address < end && size <= end - address;
  }

  [[noreturn]] void refuse(const char* adjective, Fault::Kind kind = Fault::Kind::illegal_address,
                           const std::string& remark = {}) const {
    static constexpr const char* kSpaces[] = {"generic", "global", "constant",
                                              "shared",  "local",  "parameter"};
    char text[160];
    std::snprintf(text, sizeof text, "%s %s of %zu bytes at %s address 0x%" PRIx64, adjective,
                  write ? "write" : "read", size, kSpaces[static_cast<int>(space)], address);
    stop(kind, lane, text + remark);
  }
};

std::byte* locate_global(Context& context, const Access& access) {
  std::vector<Region>& regions = context.regions[access.write];
  for (std::size_t i = 0; i < regions.size(); ++i) {
    if (!access.within(regions[i].begin, regions[i].end)) continue;
    if (i != 0) std::swap(regions[i], regions[0]);
    return regions[0].host + (access.address - regions[0].begin);
  }
  if (context.launch.cooperative &&
      access.within(kWorkspaceWindow, kWorkspaceWindow + context.workspace.size())) {
    return &context.workspace[access.address - kWorkspaceWindow];
  }
  context.machine.line = context.instruction().line;
  const std::optional<Region> region = context.machine.resolve(access.address, access.size, access.write);
  if (!region || !access.within(region->begin, region->end)) access.refuse("illegal");
  if (regions.size() == kMostRegions) regions.pop_back();
  regions.push_back(*region);
  std::swap(regions.back(), regions.front());
  return region->host + (access.address - region->begin);
}

std::byte* locate_shared(Context& context, Access access) {
  Block* block = context.warp->block;
  if (const Word remote = access.address >> kRankShift; remote != 0) {
    if (remote > block->cluster->blocks.size()) access.refuse("out-of-bounds");
    block = &block->cluster->blocks[remote - 1];
    if (block->live_warps == 0) access.refuse("a block of the cluster has exited before the");
    access.address &= low_bits(kRankShift);
  }
  if (!is_in_shared_variable(context.kernel, *block, access.address, access.size)) {
    access.refuse("out-of-bounds", Fault::Kind::illegal_address,
                  " (" + name_shared(context, access.address) + ")");
  }
  return &block->shared[access.address];
}

template <class Action>
auto with_size(const std::byte* place, std::size_t size, Action action) {
  auto* bytes = const_cast<std::byte*>(place);
  switch (size) {
    case 1: return action(reinterpret_cast<std::uint8_t*>(bytes));
    case 2: return action(reinterpret_cast<std::uint16_t*>(bytes));
    case 4: return action(reinterpret_cast<std::uint32_t*>(bytes));
    default: return action(reinterpret_cast<std::uint64_t*>(bytes));
  }
}

}  // namespace

std::byte* translate_any(Context& context, Space space, Word address, std::size_t size, bool write,
                         unsigned lane) {
  if (space == Space::generic) {
    space = space_of(address);
    address -= window_of(space);
  }
  const Access access{space, address, size, write, lane};
  if ((address & (size - 1)) != 0) access.refuse("misaligned", Fault::Kind::misaligned_address);
  switch (space) {
    case Space::shared: return locate_shared(context, access);
    case Space::local:
      if (!access.within(0, context.read(kStackPointer)[lane])) access.refuse("out-of-bounds");
      return &context.warp->stacks[lane][address];
    case Space::parameter:
      if (write || !access.within(0, context.launch.parameters.size())) access.refuse("illegal");
      return const_cast<std::byte*>(&context.launch.parameters[address]);
    default: return locate_global(context, access);
  }
}

std::byte* locate(Context& context, Space space, Word address, std::size_t size, bool write, unsigned lane,
                  const void* value) {
  std::byte* place = translate(context, space, address, size, write, lane);
  if (context.monitor && write)
    context.monitor->write(space, address, size, lane, place, static_cast<const std::byte*>(value));
  if (context.monitor && !write) context.monitor->read(space, address, size, lane);
  return place;
}

std::string name_shared(const Context& context, Word address) {
  const auto name = [&](Word begin, std::size_t size, const std::string& what) {
    return "byte " + std::to_string(address - begin) + " of the " + std::to_string(size) + "-byte " + what;
  };
  const Kernel& kernel = context.kernel;
  const std::size_t dynamic = context.launch.dynamic_shared_bytes;
  if (address >= kernel.dynamic_shared && (dynamic != 0 || kernel.shared_addresses.empty()))
    return name(kernel.dynamic_shared, dynamic, "dynamic shared memory");
  for (auto entry = kernel.shared_addresses.rbegin(); entry != kernel.shared_addresses.rend(); ++entry) {
    if (address < entry->second) continue;
    const SharedVariable& variable = context.program.shared_variables[entry->first];
    return name(entry->second, variable.size, "shared variable '" + variable_name(variable.name) + "'");
  }
  return name(0, kReservedShared, "reserved shared memory");
}

Word atomic_load(const std::byte* place, std::size_t size) {
  return with_size(place, size, [](auto* value) -> Word { return __atomic_load_n(value, __ATOMIC_SEQ_CST); });
}

void atomic_store(std::byte* place, std::size_t size, Word value) {
  with_size(place, size,
            [&]<class T>(T* target) { __atomic_store_n(target, static_cast<T>(value), __ATOMIC_SEQ_CST); });
}

bool atomic_replace(std::byte* place, std::size_t size, Word expected, Word desired) {
  return with_size(place, size, [&]<class T>(T* target) {
    auto old = static_cast<T>(expected);
    return __atomic_compare_exchange_n(target, &old, static_cast<T>(desired), false, __ATOMIC_SEQ_CST,
                                       __ATOMIC_SEQ_CST);
  });
}

void WideLock::lock() { wide_mutex.lock(); }
void WideLock::unlock() { wide_mutex.unlock(); }

}  // namespace sim::ptx
