#pragma once

#include "memory/buffer.hpp"
#include "tenure/memory_resource.hpp"

namespace tenure::detail {

// What stands behind a BuiltinMemoryResource.
class Allocator : public Resource {
 public:
  struct MemoryKind {
    int device_id = -1;
    bool device_accessible = true;
    bool host_accessible = false;
    bool managed = false;
  };

  virtual Hold<BufferImpl> allocate(std::size_t size, const Stream& stream) = 0;
  // A buffer that will free memory which came from here.
  virtual Hold<BufferImpl> adopt(CUdeviceptr address, std::size_t size, const Stream& stream) = 0;
  // A public object for this allocator, of its most derived type. The caller holds the allocator, or has a
  // handle.
  virtual std::shared_ptr<MemoryResource> facade() = 0;

  const MemoryKind memory_kind;

 protected:
  Allocator(Release release, Visibility visibility, MemoryKind memory_kind)
      : Resource(nullptr, release, visibility), memory_kind(memory_kind) {}
};

}  // namespace tenure::detail
