// The three parts of virtual memory. Each is a resource of its own, so that a step that fails undoes those
// before it, and a buffer that has moved can share memory with the one that it was.
#pragma once

#include "driver/context_state.hpp"
#include "lifetime/resource.hpp"

namespace tenure::detail {

// Addresses.
class Reservation final : public Resource {
 public:
  Reservation(CUdeviceptr address, std::size_t size)
      : Resource(nullptr, Release::driver, Visibility::unlisted), address(address), size(size) {}
  // Somewhere, and at `hint` if the driver will. Empty if it has no such range.
  static Hold<Reservation> try_create(std::size_t size, std::size_t alignment, CUdeviceptr hint);

  const char* kind() const noexcept override { return "range of virtual addresses"; }
  CUdeviceptr end() const noexcept { return address + size; }

  CUdeviceptr address;
  const std::size_t size;
  // One whose removal failed stays counted, since the driver would then refuse to free the addresses.
  std::atomic<std::size_t> mappings{0};

 private:
  void release() override;
};

// Physical memory.
class Chunk final : public Resource {
 public:
  explicit Chunk(std::size_t size) : Resource(nullptr, Release::driver, Visibility::unlisted), size(size) {}
  static Hold<Chunk> create(std::size_t size, const CUmemAllocationProp& properties, int device);

  const char* kind() const noexcept override { return "chunk of virtual memory"; }
  Footprint footprint() const noexcept override { return {handle != 0 && !is_imported ? size : 0}; }

  const std::size_t size;
  bool is_imported = false;
  CUmemGenericAllocationHandle handle = 0;

 private:
  void release() override;
};

// A chunk at an address. It keeps both.
class Mapping final : public Resource {
 public:
  // Without a chunk, it stands for whatever the user has mapped at all of the reservation.
  Mapping(Reservation& reservation, CUdeviceptr address, Chunk* chunk);
  static Hold<Mapping> create(Reservation& reservation, CUdeviceptr address, Chunk& chunk);

  const char* kind() const noexcept override { return "mapping of virtual memory"; }
  std::size_t size() const noexcept { return chunk != nullptr ? chunk->size : reservation.size; }
  CUdeviceptr end() const noexcept { return address + size(); }

  Reservation& reservation;
  const CUdeviceptr address;
  Chunk* const chunk;

 private:
  void release() override;

  bool mapped_;
};

}  // namespace tenure::detail
