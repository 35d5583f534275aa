// How a pool comes and goes, and which devices reach it.
#include <algorithm>
#include <limits>
#include <mutex>
#include <unordered_map>

#include "memory/pool_trim.hpp"
#include "tenure/managed_memory.hpp"

namespace tenure::detail {
namespace {

Allocator::MemoryKind memory_kind_of(const CUmemPoolProps& properties) {
  const bool managed = properties.allocType == CU_MEM_ALLOCATION_TYPE_MANAGED;
  const bool on_device = properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  return {.device_id = on_device ? properties.location.id : -1,
          .host_accessible = managed || !on_device,
          .managed = managed};
}

std::size_t limit_of(const CUmemPoolProps& properties) {
  // The driver rounds a pool's size up.
  constexpr std::size_t kGranule = std::size_t{32} << 20;
  const std::size_t limit = (properties.maxSize + kGranule - 1) / kGranule * kGranule;
  if (memory_kind_of(properties).host_accessible) return limit;
  const std::size_t total = Device(properties.location.id).total_memory();
  return limit == 0 ? total : std::min(limit, total);
}

struct DriversPools {
  std::mutex mutex;
  std::unordered_map<CUmemoryPool, Handle> known;
};

}  // namespace

// Two kinds of pool do not cache their blocks. A managed block's pages would stay where its last user had
// them, and another process could reach a shared block through a descriptor of its last user's.
Pool::Pool(Origin origin, const CUmemPoolProps& properties)
    : Allocator(Release::driver, origin == Origin::drivers ? Visibility::permanent : Visibility::listed,
                memory_kind_of(properties)),
      origin(origin),
      location(properties.location),
      shared(properties.handleTypes != CU_MEM_HANDLE_TYPE_NONE),
      caches_blocks(!shared && !memory_kind.managed),
      limit_(limit_of(properties)),
      has_max_size_(properties.maxSize != 0) {}

Hold<Pool> Pool::of_driver(CUmemLocation location, CUmemAllocationType type) {
  require_cuda_usable();
  const auto pool = make<Pool>(Origin::drivers, CUmemPoolProps{.allocType = type, .location = location});
  {
    const DriverScope scope;
    if (pool->memory_kind.host_accessible) {
      cu::MemGetMemPool(&pool->handle, &location, type);
      pool->set_first_access();
    } else {
      cu::DeviceGetMemPool(&pool->handle, location.id);
    }
    pool->keep_freed_memory();
  }
  const auto fresh = to_handle<Handle>(*pool);
  auto& pools = immortal<DriversPools>();
  const std::lock_guard lock(pools.mutex);
  return Hold<Pool>(peek<Pool>(pools.known.try_emplace(pool->handle, fresh).first->second));
}

Hold<Pool> Pool::create(const CUmemPoolProps& properties) {
  require_cuda_usable();
  auto pool = make<Pool>(Origin::created, properties);
  pool->create_handle(properties);
  return pool;
}

Handle Pool::create_internal(const CUmemPoolProps& properties) {
  auto pool = make<Pool>(Origin::drivers, properties);
  pool->create_handle(properties);
  const DriverScope scope;
  pool->keep_freed_memory();
  return to_handle<Handle>(std::move(pool));
}

// By default the driver hands freed memory back to the system at each synchronization, which is slow to undo.
// We trim the pool when the process falls idle instead.
void Pool::keep_freed_memory() const {
  if (attribute<cuuint64_t>(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) != 0) return;
  cuuint64_t threshold = std::numeric_limits<cuuint64_t>::max();
  cu::MemPoolSetAttribute(handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold);
}

void Pool::create_handle(const CUmemPoolProps& properties) {
  {
    const DriverScope scope;
    cu::MemPoolCreate(&handle, &properties);
  }
  set_first_access();
}

void Pool::release() {
  forget_pool(*this);
  if (handle != nullptr && origin != Origin::drivers) cu::MemPoolDestroy(handle);
}

const char* Pool::kind() const noexcept {
  if (memory_kind.managed) return "ManagedMemoryResource";
  return memory_kind.host_accessible ? "PinnedMemoryResource" : "DeviceMemoryResource";
}

std::shared_ptr<MemoryResource> Pool::facade() {
  if (memory_kind.managed) return std::make_shared<ManagedMemoryResource>(as<ManagedMemoryResource>());
  if (memory_kind.host_accessible) return std::make_shared<PinnedMemoryResource>(as<PinnedMemoryResource>());
  return std::make_shared<DeviceMemoryResource>(as<DeviceMemoryResource>());
}

// A pool of host memory starts out of every device's reach, and a recycled handle has its last pool's peers.
void Pool::set_first_access() {
  if (memory_kind.managed) return;
  std::vector<int> devices;
  if (memory_kind.host_accessible) {
    for (const Device& device : Device::get_all_devices()) {
      if (device.properties().memory_pools_supported()) devices.push_back(device.device_id());
    }
  }
  set_peers(devices);
}

std::vector<int> Pool::peers() const {
  const DriverScope scope;
  int count = 0;
  cu::DeviceGetCount(&count);
  std::vector<int> devices;
  for (CUmemLocation peer{CU_MEM_LOCATION_TYPE_DEVICE, 0}; peer.id < count; ++peer.id) {
    if (peer.id == memory_kind.device_id) continue;
    CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_NONE;
    cu::MemPoolGetAccess(&flags, handle, &peer);
    if (flags != CU_MEM_ACCESS_FLAGS_PROT_NONE) devices.push_back(peer.id);
  }
  return devices;
}

// In one call, and only what changes: the driver goes through all the pool's mappings for it.
void Pool::set_peers(const std::vector<int>& devices) {
  std::vector<int> revoked = peers();
  std::vector<int> seen{memory_kind.device_id};
  std::vector<CUmemAccessDesc> changes;
  for (const int device : devices) {
    if (std::erase(revoked, device) == 0 && std::ranges::count(seen, device) == 0) {
      changes.push_back({{CU_MEM_LOCATION_TYPE_DEVICE, device}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
    }
    seen.push_back(device);
  }
  for (const int device : revoked)
    changes.push_back({{CU_MEM_LOCATION_TYPE_DEVICE, device}, CU_MEM_ACCESS_FLAGS_PROT_NONE});
  if (changes.empty()) return;
  const DriverScope scope;
  cu::MemPoolSetAccess(handle, changes.data(), changes.size());
}

}  // namespace tenure::detail
