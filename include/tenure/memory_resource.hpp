#pragma once

#include <cstddef>
#include <memory>

#include "tenure/buffer.hpp"

namespace tenure {

class Device;

// A source of buffers. To write one, keep it in a shared_ptr, and end allocate() with
//   return Buffer::from_handle(address, size, shared_from_this(), stream);
// Its deallocate() is called once all work that uses the buffer has ended, on any thread, in the stream's
// context. What a subclass leaves undefined throws NotImplementedError.
class MemoryResource : public std::enable_shared_from_this<MemoryResource> {
 public:
  virtual ~MemoryResource() = default;

  virtual Buffer allocate(std::size_t size, const Stream& stream);
  virtual void deallocate(CUdeviceptr address, std::size_t size, const Stream& stream);
  virtual bool is_device_accessible() const;
  virtual bool is_host_accessible() const;
  virtual bool is_managed() const { return false; }
  // -1 for memory of no device.
  virtual int device_id() const;
};

// The base of our own memory resources. They are handles: their buffers keep them alive, closed or not.
class BuiltinMemoryResource : public MemoryResource, public Handle {
 public:
  Buffer allocate(std::size_t size, const Stream& stream) override;
  // For memory that no Buffer owns. Works after close() too, while any buffer keeps the resource.
  void deallocate(CUdeviceptr address, std::size_t size, const Stream& stream) override;
  bool is_device_accessible() const final;
  bool is_host_accessible() const final;
  bool is_managed() const final;
  int device_id() const final;

  bool operator==(const BuiltinMemoryResource& other) const;

 protected:
  BuiltinMemoryResource() = default;
};

// Page-locked host memory that is usable at once. It comes from a pool of Tenure's own, or from
// cuMemAllocHost where the driver has no pools for the host.
class LegacyPinnedMemoryResource : public BuiltinMemoryResource {
 public:
  LegacyPinnedMemoryResource();

  using BuiltinMemoryResource::allocate;
  Buffer allocate(std::size_t size) { return allocate(size, Stream::legacy_default()); }
};

// Device memory from cuMemAlloc, which a device without memory pools allocates from. Freeing it waits for the
// whole device, so a dropped buffer is kept for reuse.
class LegacyDeviceMemoryResource : public BuiltinMemoryResource {
 public:
  LegacyDeviceMemoryResource() = default;
  explicit LegacyDeviceMemoryResource(const Device& device);
};

}  // namespace tenure
