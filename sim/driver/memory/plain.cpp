// Memory that belongs to no stream: device, pinned, registered and managed.
#include "driver/graph/capture.hpp"
#include "driver/memory/allocation.hpp"
#include "driver/queue/context.hpp"

using namespace sim;
using Origin = Allocation::Origin;

namespace {

std::shared_ptr<Allocation> allocate_here(Origin origin, std::size_t size) {
  const auto context = working_context();
  forbid_unless_relaxed();
  return allocate(*context, origin, size);
}

void free_after_stall(const std::shared_ptr<Allocation>& allocation) {
  Device& own = device_at(allocation->device);
  own.check();
  forbid_unless_relaxed();
  for (int ordinal = 0; ordinal < settings().devices; ++ordinal) {
    if (ordinal == own.ordinal || allocation->place != Allocation::Place::device) {
      stall_and_observe(device_at(ordinal));
    }
  }
  own.reveal_fault();
  free_allocation(allocation_to_free(allocation->begin), nullptr);
}

std::shared_ptr<Allocation> host_allocation(const void* pointer) {
  working_context();
  auto allocation = live_allocation_at(address_of(pointer));
  require(allocation && allocation->place == Allocation::Place::host, "the address is not in pinned memory");
  return allocation;
}

}  // namespace

CUresult cuMemGetInfo(size_t* available, size_t* total) {
  return api([&] {
    put_if_asked(available, settings().memory - working_context()->device.used);
    put_if_asked(total, settings().memory);
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  return api([&] {
    auto& result = arg(address);
    require(size > 0, "the size is 0");
    result = allocate_here(Origin::device, size)->begin;
  });
}

CUresult cuMemAllocPitch(CUdeviceptr* address, size_t* pitch, size_t width, size_t height, unsigned element) {
  return api([&] {
    auto& result = arg(address);
    require(element == 4 || element == 8 || element == 16, "the element size must be 4, 8 or 16");
    require(width > 0 && height > 0 && !(width >> 31) && !(height >> 32),
            "the width or height is out of range");
    arg(pitch) = round_up(width, allocation_alignment);
    result = allocate_here(Origin::device, *pitch * height)->begin;
  });
}

CUresult cuMemAllocManaged(CUdeviceptr* address, size_t size, unsigned flags) {
  return api([&] {
    auto& result = arg(address);
    require(size > 0, "the size is 0");
    require(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST, "unknown flags");
    result = allocate_here(Origin::managed, size)->begin;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return api([&] {
    if (!address) return;
    const auto allocation = allocation_to_free(address);
    if (allocation->origin == Origin::pool || allocation->origin == Origin::graph) {
      // As the driver documents, this form doesn't wait.
      device_at(allocation->device).check();
      forbid_unless_relaxed();
      return free_allocation(allocation, nullptr);
    }
    require(allocation->origin == Origin::device || allocation->origin == Origin::managed,
            "the memory is not from cuMemAlloc");
    free_after_stall(allocation);
  });
}

CUresult cuMemHostAlloc(void** pointer, size_t size, unsigned flags) {
  return api([&] {
    arg(pointer) = nullptr;
    require(flags < 2 * CU_MEMHOSTALLOC_WRITECOMBINED, "unknown flags");
    if (size == 0) return;
    const auto allocation = allocate_here(Origin::pinned, size);
    allocation->flags = flags;
    *pointer = allocation->host;
  });
}

CUresult cuMemAllocHost(void** pointer, size_t size) { return cuMemHostAlloc(pointer, size, 0); }

CUresult cuMemFreeHost(void* pointer) {
  return api([&] {
    if (!pointer) return;
    const auto allocation = allocation_to_free(address_of(pointer));
    require(allocation->origin == Origin::pinned, "the memory is not from cuMemAllocHost");
    free_after_stall(allocation);
  });
}

CUresult cuMemHostRegister(void* pointer, size_t size, unsigned flags) {
  return api([&] {
    const auto context = working_context();
    const std::uint64_t begin = address_of(pointer);
    require(
        size > 0 && size <= host_memory_size() && is_host_address(begin) && is_host_address(begin + size - 1),
        "the range is empty, or not the host's");
    require(flags < 2 * CU_MEMHOSTREGISTER_READ_ONLY, "unknown flags");
    if (const auto known = first_allocation_in(begin, begin + size)) {
      require(known->origin == Origin::registered, "the memory is CUDA's own");
      fail(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    }
    forbid_unless_relaxed();
    const auto allocation = add_allocation({.origin = Origin::registered,
                                            .place = Allocation::Place::host,
                                            .device = context->device.ordinal,
                                            .begin = begin,
                                            .size = size,
                                            .host = static_cast<std::byte*>(pointer),
                                            .context = &context->root(),
                                            .flags = flags});
    if (flags & CU_MEMHOSTREGISTER_READ_ONLY) {
      allocation->access = std::make_shared<Access>();
      allocation->access->fill(CU_MEM_ACCESS_FLAGS_PROT_READ);
    }
  });
}

CUresult cuMemHostUnregister(void* pointer) {
  return api([&] {
    const auto allocation = live_allocation_at(address_of(pointer));
    if (!allocation) fail(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
    require(allocation->origin == Origin::registered && allocation->host == pointer,
            "the address is not the start of registered memory");
    free_after_stall(allocation);
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* pointer, unsigned flags) {
  return api([&] {
    require(flags == 0, "the flags must be 0");
    host_allocation(pointer);
    arg(address) = address_of(pointer);
  });
}

CUresult cuMemHostGetFlags(unsigned* flags, void* pointer) {
  return api([&] { arg(flags) = host_allocation(pointer)->flags | CU_MEMHOSTALLOC_DEVICEMAP; });
}
