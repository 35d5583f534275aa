#include "driver/graph/capture.hpp"
#include "driver/graph/memory.hpp"
#include "driver/memory/pool.hpp"
#include "driver/queue/context.hpp"

using namespace sim;

namespace {

struct Choice {
  std::shared_ptr<Pool> standard;
  std::shared_ptr<Pool> chosen;
};

struct Pools {
  std::map<std::array<int, 3>, Choice> choices;  // By type of allocation, and location.
  std::map<CUmemoryPool, Access> last_access;    // A recycled handle keeps its peers, as on the real driver.
};

Choice& choice_at(CUmemLocation location, CUmemAllocationType type) {
  if (location.type != CU_MEM_LOCATION_TYPE_DEVICE && location.type != CU_MEM_LOCATION_TYPE_HOST_NUMA) {
    location.id = 0;
  }
  Choice& choice = immortal<Pools>().choices[{type, location.type, location.id}];
  if (!choice.standard) {
    choice.standard = std::make_shared<Pool>(CUmemPoolProps{.allocType = type, .location = location});
    choice.standard->is_default = true;
    publish(choice.standard);
  }
  if (!choice.chosen) choice.chosen = choice.standard;
  return choice;
}

Choice& choice_at(CUdevice device) {
  return choice_at({CU_MEM_LOCATION_TYPE_DEVICE, device}, CU_MEM_ALLOCATION_TYPE_PINNED);
}

void choose(Choice& choice, CUmemoryPool handle) {
  const auto pool = lookup<Pool>(handle);
  const CUmemPoolProps& own = pool->properties;
  const CUmemPoolProps& wanted = choice.standard->properties;
  require(own.allocType == wanted.allocType && own.location.type == wanted.location.type &&
              (!pool->on_device() || own.location.id == wanted.location.id),
          "the pool is for another location or type of memory");
  choice.chosen = pool;
}

void allocate_async(CUdeviceptr& result, std::size_t size, const std::shared_ptr<Pool>& pool,
                    Stream& stream) {
  result = 0;
  if (size == 0) return;
  if (captures(stream)) {
    const auto task = std::make_shared<AllocateTask>(pool->properties, *pool->access, size);
    capture_task(stream, task);
    result = task->address;
  } else {
    forbid_unless_relaxed();
    result = pool->allocate(size, stream);
  }
}

bool is_reuse(CUmemPool_attribute name) {
  return name >= CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES && name < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
}

}  // namespace

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice device) {
  return api([&] { arg(pool) = handle_of(*choice_at(device).standard); });
}

CUresult cuDeviceGetMemPool(CUmemoryPool* pool, CUdevice device) {
  return api([&] { arg(pool) = handle_of(*choice_at(device).chosen); });
}

CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool pool) {
  return api([&] { choose(choice_at(device), pool); });
}

CUresult cuMemGetDefaultMemPool(CUmemoryPool* pool, CUmemLocation* location, CUmemAllocationType type) {
  return api([&] { arg(pool) = handle_of(*choice_at(arg(location), type).standard); });
}

CUresult cuMemGetMemPool(CUmemoryPool* pool, CUmemLocation* location, CUmemAllocationType type) {
  return api([&] { arg(pool) = handle_of(*choice_at(arg(location), type).chosen); });
}

CUresult cuMemSetMemPool(CUmemLocation* location, CUmemAllocationType type, CUmemoryPool pool) {
  return api([&] { choose(choice_at(arg(location), type), pool); });
}

CUresult cuMemPoolCreate(CUmemoryPool* handle, const CUmemPoolProps* properties) {
  return api([&] {
    auto& result = arg(handle);
    forbid_unless_relaxed();
    require(arg(properties).handleTypes <= CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
            "the only handles are file descriptors", CUDA_ERROR_NOT_SUPPORTED);
    const auto pool =
        properties->handleTypes ? make_shareable_pool(*properties) : std::make_shared<Pool>(*properties);
    result = publish(pool);
    if (const auto last = immortal<Pools>().last_access.extract(result); last && pool->on_device()) {
      for (int peer = 0; peer < max_devices; ++peer) {
        if (peer != properties->location.id) (*pool->access)[peer] = last.mapped()[peer];
      }
    }
  });
}

CUresult cuMemPoolDestroy(CUmemoryPool handle) {
  return api([&] {
    const auto pool = lookup<Pool>(handle);
    forbid_unless_relaxed();
    require(!pool->is_default, "a default pool cannot be destroyed");
    if (pool->on_device()) {
      Access& peers = immortal<Pools>().last_access[handle] = *pool->access;
      peers[pool->properties.location.id] = CU_MEM_ACCESS_FLAGS_PROT_NONE;
    }
    for (auto& [key, choice] : immortal<Pools>().choices) {
      if (choice.chosen == pool) choice.chosen.reset();
    }
    close_handle(pool->handle);
  });
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep) {
  return api([&] {
    forbid_unless_relaxed();
    lookup<Pool>(pool)->trim(keep);
  });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute name, void* value) {
  return api([&] {
    const auto pool = lookup<Pool>(handle);
    forbid_unless_relaxed();
    if (is_reuse(name)) {
      pool->reuse[name - 1] = arg(static_cast<int*>(value));
      return;
    }
    const cuuint64_t number = arg(static_cast<cuuint64_t*>(value));
    if (name == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) {
      pool->release_threshold = number;
    } else if (name == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH && number == 0) {
      pool->reserved_high = pool->reserved;
    } else {
      require(name == CU_MEMPOOL_ATTR_USED_MEM_HIGH && number == 0, "the attribute cannot be set to that");
      pool->used_high = pool->used;
    }
  });
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute name, void* value) {
  return api([&] {
    const auto pool = lookup<Pool>(handle);
    forbid_unless_relaxed();
    require(name > 0 && name <= CU_MEMPOOL_ATTR_USED_MEM_HIGH, "unknown pool attribute");
    if (is_reuse(name)) {
      arg(static_cast<int*>(value)) = pool->reuse[name - 1];
      return;
    }
    const std::array numbers{pool->release_threshold, pool->reserved, pool->reserved_high, pool->used,
                             pool->used_high};
    arg(static_cast<cuuint64_t*>(value)) = numbers[name - CU_MEMPOOL_ATTR_RELEASE_THRESHOLD];
  });
}

CUresult cuMemPoolSetAccess(CUmemoryPool handle, const CUmemAccessDesc* descriptions, size_t count) {
  return api([&] {
    const auto pool = lookup<Pool>(handle);
    Access access = *pool->access;
    grant(access, descriptions, count);
    require(pool->properties.allocType == CU_MEM_ALLOCATION_TYPE_MANAGED ||
                access[index_of(pool->properties.location)] == CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
            "a pool's own location always has full access", CUDA_ERROR_INVALID_DEVICE);
    require(!pool->on_device() || !access[host_location], "the host cannot reach device memory",
            CUDA_ERROR_NOT_SUPPORTED);
    *pool->access = access;
  });
}

CUresult cuMemPoolGetAccess(CUmemAccess_flags* flags, CUmemoryPool pool, CUmemLocation* location) {
  return api([&] { arg(flags) = (*lookup<Pool>(pool)->access)[index_of(arg(location))]; });
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t size, CUstream handle) {
  return api([&] {
    const auto stream = working_stream(handle);
    const auto pool = choice_at(stream->device().ordinal).chosen;
    allocate_async(arg(address), size, pool, *stream);
  });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t size, CUmemoryPool pool, CUstream stream) {
  return api([&] { allocate_async(arg(address), size, lookup<Pool>(pool), *working_stream(stream)); });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
  return api([&] {
    using enum Allocation::Origin;
    const auto stream = working_stream(handle);
    if (!address) return;
    if (captures(*stream)) return capture_task(*stream, std::make_shared<FreeTask>(address));
    forbid_unless_relaxed();
    const auto allocation = allocation_to_free(address);
    require(allocation->origin == pool || allocation->origin == graph || allocation->origin == device,
            "the memory cannot be freed in a stream's order", CUDA_ERROR_NOT_SUPPORTED);
    free_allocation(allocation, stream.get());
  });
}
