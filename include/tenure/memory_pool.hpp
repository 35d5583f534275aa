#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "tenure/device.hpp"
#include "tenure/memory_resource.hpp"

namespace tenure {

namespace detail {
// Asks for an empty handle where the default constructor gives the driver's pool.
struct Empty {};
}  // namespace detail

using Uuid = std::array<std::uint8_t, 16>;

// The file descriptor through which another process maps a pool, or a chunk of virtual memory. It is closed
// once all such handles are gone, and the pool too.
class IpcAllocationHandle : public Handle {
 public:
  // For a chunk's file descriptor that you have received yourself. That one stays the caller's.
  static IpcAllocationHandle duplicate(int file_descriptor);

  int handle() const;
  std::optional<Uuid> uuid() const;
};

// A pool's settings and statistics, read anew each time. Keeps its pool alive.
class MemoryPoolAttributes : public Handle {
 public:
  bool reuse_follow_event_dependencies() const;
  bool reuse_allow_opportunistic() const;
  bool reuse_allow_internal_dependencies() const;
  std::uint64_t release_threshold() const;
  std::uint64_t reserved_mem_current() const;
  std::uint64_t reserved_mem_high() const;
  // Neither counts what waits in our cache for reuse.
  std::uint64_t used_mem_current() const;
  std::uint64_t used_mem_high() const;

  // These four steer the driver's pool, for all who share it. They do not apply to our cache in front of it.
  void set_reuse_follow_event_dependencies(bool allowed) const;
  void set_reuse_allow_opportunistic(bool allowed) const;
  void set_reuse_allow_internal_dependencies(bool allowed) const;
  void set_release_threshold(std::uint64_t bytes) const;
  // A peak starts again from the present value.
  void reset_reserved_mem_high() const;
  void reset_used_mem_high() const;
};

// Memory from one of the driver's pools, allocated and freed in a stream's order.
class MemoryPool : public BuiltinMemoryResource {
 public:
  CUmemoryPool handle() const;
  // False for a pool that is the driver's own, on which close() does nothing.
  bool is_handle_owned() const;
  MemoryPoolAttributes attributes() const;
  // Gives what is cached or unused back to the system, until the pool has `keep` bytes. It does not wait, so
  // memory that was dropped on a busy stream stays. The driver cannot trim a pool with ipc_enabled.
  void trim(std::size_t keep = 0) const;

  bool is_ipc_enabled() const;
  // Whether it is another process's pool, which imports buffers and allocates none.
  bool is_mapped() const;
  // Of a pool that is shared. One that was mapped from a bare file descriptor has none until it is
  // registered.
  std::optional<Uuid> uuid() const;
  IpcAllocationHandle allocation_handle() const;

 protected:
  MemoryPool() = default;
};

struct DeviceMemoryResourceOptions {
  bool ipc_enabled = false;
  std::size_t max_size = 0;  // Zero leaves the limit to the driver.
};

class DeviceMemoryResource : public MemoryPool {
 public:
  DeviceMemoryResource() = default;
  // The device's own pool, which other libraries share.
  explicit DeviceMemoryResource(const Device& device);
  // A new pool.
  DeviceMemoryResource(const Device& device, const DeviceMemoryResourceOptions& options);

  // The other devices that can reach its buffers, old and new.
  std::vector<Device> peer_accessible_by() const;
  void set_peer_accessible_by(const std::vector<Device>& peers) const;

  // Maps another process's pool and registers it, unless it is registered already.
  static DeviceMemoryResource from_allocation_handle(const Device& device, const IpcAllocationHandle& handle);
  // The same without the registry. The file descriptor stays the caller's.
  static DeviceMemoryResource from_allocation_handle(const Device& device, int file_descriptor);
  // Returns the pool that was registered under `uuid` before, or else this one. The registry keeps none
  // alive.
  DeviceMemoryResource register_as(const Uuid& uuid) const;
  static DeviceMemoryResource from_registry(const Uuid& uuid);
};

struct PinnedMemoryResourceOptions {
  bool ipc_enabled = false;
  std::size_t max_size = 0;  // Zero leaves the limit to the driver.
  // Without one, the system places the memory, or for sharing, it goes to the current device's nearest node.
  std::optional<int> numa_id;
};

// Page-locked host memory that every device can reach. Without a NUMA node it needs a CUDA 13 driver.
class PinnedMemoryResource : public MemoryPool {
 public:
  // The driver's own pool, which other libraries share.
  PinnedMemoryResource();
  // A new pool.
  explicit PinnedMemoryResource(const PinnedMemoryResourceOptions& options);
  explicit PinnedMemoryResource(detail::Empty /*tag*/) {}

  // -1 where the system places the memory, or the node is not known.
  int numa_id() const;

  // As DeviceMemoryResource's.
  static PinnedMemoryResource from_allocation_handle(const IpcAllocationHandle& handle);
  static PinnedMemoryResource from_allocation_handle(int file_descriptor);
  PinnedMemoryResource register_as(const Uuid& uuid) const;
  static PinnedMemoryResource from_registry(const Uuid& uuid);
};

}  // namespace tenure
