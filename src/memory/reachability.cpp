// Finds out whether a context's kernels can use a buffer.
#include <array>

#include "memory/buffer.hpp"
#include "memory/pool.hpp"

namespace tenure::detail {
namespace {

// True for the usual buffer, which we have allocated for that very device.
bool is_allocated_for(const BufferImpl& buffer, int device) {
  if (buffer.context() == nullptr || buffer.context()->device() != device) return false;
  // A user's memory resource may return any memory, and one device's pool may serve another's stream.
  if (buffer.release_policy() == Release::user_code) return false;
  const auto* pooled = dynamic_cast<const PoolAllocation*>(&buffer);
  return pooled == nullptr || pooled->pool().location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
         pooled->pool().location.id == device;
}

struct PointerAttributes {
  PointerAttributes(ContextState& from, CUdeviceptr address) {
    std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                     CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                     CU_POINTER_ATTRIBUTE_ACCESS_FLAGS};
    std::array<void*, 5> values{&type, &managed, &device, &mapped, &access};
    const DriverScope scope(&from);
    cu::PointerGetAttributes(3, names.data(), values.data(), address);
    is_remote = type == CU_MEMORYTYPE_DEVICE && managed == 0 && device != from.device();
    if (is_remote) cu::PointerGetAttributes(2, &names[3], &values[3], address);
  }

  unsigned type = 0;
  unsigned managed = 0;
  int device = -1;
  bool is_remote = false;
  // These two are known only for remote memory.
  CUdeviceptr mapped = 0;
  unsigned long long access = 0;
};

bool reaches_pageable_memory(int device) {
  int reaches = 0;
  cu::DeviceGetAttribute(&reaches, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, device);
  return reaches != 0;
}

}  // namespace

Reachability BufferImpl::find_reachability(ContextState& from) {
  if (size == 0 || address == 0) return Reachability::reachable;
  BufferImpl& memory = whole();
  if (memory.reached_from.load(std::memory_order_relaxed) != &from &&
      !is_allocated_for(memory, from.device())) {
    const PointerAttributes pointer(from, address);
    // Peer access can be withdrawn, so it is asked for each time.
    if (pointer.is_remote) {
      return pointer.mapped == address && pointer.access != CU_MEM_ACCESS_FLAGS_PROT_NONE
                 ? Reachability::reachable
                 : Reachability::other_device;
    }
    if (pointer.type == 0 && !reaches_pageable_memory(from.device())) return Reachability::unknown_address;
  }
  memory.reached_from.store(&from, std::memory_order_relaxed);
  reached_from.store(&from, std::memory_order_relaxed);
  return Reachability::reachable;
}

}  // namespace tenure::detail
