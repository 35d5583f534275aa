// Note [Addresses]
// A buffer enters an ordered map when its address first leaves us, so that other buffers pay nothing. Work
// looks up the addresses that it is given as numbers, and uses every buffer that one points into. A number
// that only looks like an address merely delays a release.
//
// Nothing here depends on the allocator. A dead buffer's entry stays for as long as its record is parked or
// cached with the same address, which is how a dangling pointer is recognized.
#pragma once

#include <span>

#include "lifetime/resource.hpp"
#include "tenure/cuda_types.hpp"

namespace tenure::detail {

class BufferImpl;

// How far a buffer's address has got. Each value includes those before it.
enum class Exposure : std::uint8_t {
  none,
  mapped,   // Our own work may be given it as a number.
  shared,   // Others may use it on any stream that we know. See Note [Presumed uses].
  on_host,  // It is host memory, which others may also copy from on streams that they use for nothing of
            // ours.
};

// The caller holds `buffer`. For a slice, this applies to the whole.
void expose_address(BufferImpl& buffer, Exposure exposure);
// Runs when a whole buffer, which the caller holds, has grown where it is.
void extend_address_range(BufferImpl& buffer);
// Runs when a buffer whose address was exposed has died.
void retire_address(BufferImpl& buffer, Exposure exposure) noexcept;
// Runs when the record of a buffer that has been in the map is destroyed.
void forget_address(BufferImpl& buffer) noexcept;

// Which buffers a lookup considers.
enum class Among : std::uint8_t {
  all,
  allocations,  // Only those of our allocators, of which an address has few.
};

// Holds the live buffers that addresses point into. Destroy it under no lock.
class AddressedBuffers {
 public:
  AddressedBuffers() noexcept {}
  AddressedBuffers(const AddressedBuffers&) = delete;
  AddressedBuffers& operator=(const AddressedBuffers&) = delete;
  ~AddressedBuffers() {
    for (Resource* buffer : held_) buffer->drop_hold();
  }

  // A test without a lock that rules out most numbers.
  static bool may_be_mapped(std::uint64_t number) noexcept {
    return number >= lowest_.load(std::memory_order_relaxed) &&
           number < highest_.load(std::memory_order_relaxed);
  }
  // Adds the buffers at `address`. Returns false if the address is known to be that of a dead buffer.
  bool add(CUdeviceptr address, Among among = Among::all) {
    return !may_be_mapped(address) || look_up(address, among);
  }
  // Adds the buffers that the aligned words of a struct point into.
  void add_words(const void* data, std::size_t size);
  // None of them is closed, so work can use them. A closed buffer that is still alive is here as a view.
  std::span<Resource* const> held() const noexcept { return {held_.data(), held_.size()}; }

 private:
  friend class AddressMap;

  bool look_up(CUdeviceptr address, Among among);

  // The bounds of all that has ever been in the map.
  static std::atomic<std::uint64_t> lowest_;
  static std::atomic<std::uint64_t> highest_;

  SmallVector<Resource*, 8> held_;
};

// Makes `keeper` hold the live buffers at `address` until it is released.
void keep_buffers_at(Resource& keeper, CUdeviceptr address, Among among = Among::all);

}  // namespace tenure::detail
