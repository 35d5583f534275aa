#pragma once

#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "tenure/device.hpp"
#include "tenure/memory_resource.hpp"

namespace tenure {

class VirtualMemoryDescriptor;

enum class VirtualMemoryAllocationType { pinned, managed };
enum class VirtualMemoryLocationType { device, host, host_numa, host_numa_current };
enum class VirtualMemoryHandleType { posix_fd, win32_kmt, fabric, none };
enum class VirtualMemoryGranularityType { minimum, recommended };
enum class VirtualMemoryAccessType { read_write, read, none };

struct VirtualMemoryResourceOptions {
  VirtualMemoryAllocationType allocation_type = VirtualMemoryAllocationType::pinned;
  // `host_numa` is the node `numa_id`, or else the one nearest to the device. `host` needs a handle type of
  // `none`.
  VirtualMemoryLocationType location_type = VirtualMemoryLocationType::device;
  VirtualMemoryHandleType handle_type = VirtualMemoryHandleType::posix_fd;
  VirtualMemoryGranularityType granularity = VirtualMemoryGranularityType::recommended;
  bool gpu_direct_rdma = false;
  CUdeviceptr addr_hint = 0;   // Zero leaves the address to the driver.
  std::size_t addr_align = 0;  // Zero stands for the granularity.
  std::vector<int> peers;      // The other devices that get `peer_access`.
  VirtualMemoryAccessType self_access = VirtualMemoryAccessType::read_write;
  VirtualMemoryAccessType peer_access = VirtualMemoryAccessType::read_write;
  std::optional<int> numa_id;
};

// Buffers that can grow without a copy. They are usable at once, and their first size is rounded up to the
// granularity.
class VirtualMemoryResource : public BuiltinMemoryResource {
 public:
  VirtualMemoryResource() = default;
  explicit VirtualMemoryResource(const Device& device, const VirtualMemoryResourceOptions& config = {});

  VirtualMemoryResourceOptions config() const;
  // The device that it was made for, even if its memory is the host's.
  Device device() const;
  // Whether its buffers can be shared: they are on a device, with a handle type of `posix_fd` or `fabric`.
  bool is_ipc_enabled() const;

  using BuiltinMemoryResource::allocate;
  Buffer allocate(std::size_t size) { return allocate(size, Stream::legacy_default()); }

  // Grows the buffer to `new_size`, if it is smaller, and returns it. Where the addresses after it are taken,
  // it closes the buffer and returns another, which has the same memory at a new address. The old address
  // stays good for the work, slices and exports that use it. A failure leaves the buffer as it was.
  // No other thread may be in a call with the buffer meanwhile.
  Buffer modify_allocation(const Buffer& buffer, std::size_t new_size) const;
  // The same, with options that become the resource's. Their access is granted to all of the buffer.
  Buffer modify_allocation(const Buffer& buffer, std::size_t new_size,
                           const VirtualMemoryResourceOptions& config) const;
};

// A whole buffer of a VirtualMemoryResource, with the calls that share it between processes (ipc.hpp). The
// memory lasts until the last process has unmapped it, whichever that is.
class VirtualMemoryBuffer : public Buffer {
 public:
  VirtualMemoryBuffer() = default;
  // Another handle to the same buffer. The calls below refuse any other kind.
  explicit VirtualMemoryBuffer(Buffer buffer) : Buffer(std::move(buffer)) {}

  // Exports the memory that it has now. Imported memory cannot be exported again: pass its descriptor on.
  VirtualMemoryDescriptor ipc_descriptor() const;  // NOLINT(bugprone-derived-method-shadowing-base-method)
  // Maps the memory with the access that `resource` gives, which must be for the device that has the memory.
  static VirtualMemoryBuffer from_ipc_descriptor(const VirtualMemoryResource& resource,
                                                 const VirtualMemoryDescriptor& descriptor);
  // The same, and the buffer stays for the work on `stream`, as with record_use().
  static VirtualMemoryBuffer from_ipc_descriptor(const VirtualMemoryResource& resource,
                                                 const VirtualMemoryDescriptor& descriptor,
                                                 const Stream& stream);
};

}  // namespace tenure
