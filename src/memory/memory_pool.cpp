// The public classes of a Pool. The managed one is in managed.cpp. Whatever may share a pool between
// processes, the constructors with options included, is in ipc/shared_pool.cpp.
#include "tenure/memory_pool.hpp"

#include "base/text.hpp"
#include "memory/location.hpp"
#include "memory/pool_trim.hpp"

namespace tenure {

using namespace detail;

namespace {

template <class Value>
Value read(const MemoryPoolAttributes& attributes, CUmemPool_attribute which) {
  return acquire<Child<Pool>>(attributes)->parent.attribute<Value>(which);
}

template <class Value>
void write_attribute(const MemoryPoolAttributes& attributes, CUmemPool_attribute which, Value value) {
  const auto self = acquire<Child<Pool>>(attributes);
  const DriverScope scope;
  cu::MemPoolSetAttribute(self->parent.handle, which, &value);
}

CUmemPoolProps pinned_properties(CUmemLocation location, bool shared, std::size_t max_size) {
  return {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
          .handleTypes = shared ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : CU_MEM_HANDLE_TYPE_NONE,
          .location = location,
          .maxSize = max_size};
}

}  // namespace

CUmemPoolProps detail::properties_of(const Device& device, const DeviceMemoryResourceOptions& options) {
  return pinned_properties(to_driver(device), options.ipc_enabled, options.max_size);
}

CUmemPoolProps detail::properties_of(const PinnedMemoryResourceOptions& options) {
  // The driver shares only a pool that names a node.
  const Host host = options.numa_id       ? Host(*options.numa_id)
                    : options.ipc_enabled ? host_near(Device(ContextState::default_device()))
                                          : Host();
  return pinned_properties(to_driver(host), options.ipc_enabled, options.max_size);
}

CUmemoryPool MemoryPool::handle() const { return acquire<Pool>(*this)->handle; }
bool MemoryPool::is_handle_owned() const { return peek<Pool>(*this).origin != Pool::Origin::drivers; }

void MemoryPool::trim(std::size_t keep) const {
  require_cuda_usable();
  trim_pool(*acquire<Pool>(*this), keep);
}

MemoryPoolAttributes MemoryPool::attributes() const {
  return to_handle<MemoryPoolAttributes>(make<Child<Pool>>("MemoryPoolAttributes", *acquire<Pool>(*this)));
}

bool MemoryPoolAttributes::reuse_follow_event_dependencies() const {
  return read<int>(*this, CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES) != 0;
}
bool MemoryPoolAttributes::reuse_allow_opportunistic() const {
  return read<int>(*this, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC) != 0;
}
bool MemoryPoolAttributes::reuse_allow_internal_dependencies() const {
  return read<int>(*this, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES) != 0;
}
std::uint64_t MemoryPoolAttributes::release_threshold() const {
  return read<cuuint64_t>(*this, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
}
std::uint64_t MemoryPoolAttributes::reserved_mem_current() const {
  return read<cuuint64_t>(*this, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
}
std::uint64_t MemoryPoolAttributes::reserved_mem_high() const {
  return read<cuuint64_t>(*this, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH);
}
std::uint64_t MemoryPoolAttributes::used_mem_current() const {
  const auto self = acquire<Child<Pool>>(*this);
  Pool& pool = self->parent;
  pool.evict_blocks();
  return pool.blocks.without_overhead(pool.attribute<cuuint64_t>(CU_MEMPOOL_ATTR_USED_MEM_CURRENT));
}
std::uint64_t MemoryPoolAttributes::used_mem_high() const {
  const auto self = acquire<Child<Pool>>(*this);
  const Pool& pool = self->parent;
  return pool.blocks.peak_without_overhead(pool.attribute<cuuint64_t>(CU_MEMPOOL_ATTR_USED_MEM_HIGH));
}

void MemoryPoolAttributes::set_reuse_follow_event_dependencies(bool allowed) const {
  write_attribute<int>(*this, CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES, allowed);
}
void MemoryPoolAttributes::set_reuse_allow_opportunistic(bool allowed) const {
  write_attribute<int>(*this, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC, allowed);
}
void MemoryPoolAttributes::set_reuse_allow_internal_dependencies(bool allowed) const {
  write_attribute<int>(*this, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, allowed);
}
void MemoryPoolAttributes::set_release_threshold(std::uint64_t bytes) const {
  write_attribute<cuuint64_t>(*this, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, bytes);
}
void MemoryPoolAttributes::reset_reserved_mem_high() const {
  write_attribute<cuuint64_t>(*this, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, 0);
}
void MemoryPoolAttributes::reset_used_mem_high() const {
  const auto self = acquire<Child<Pool>>(*this);
  // The driver counts cached blocks as used, and would not see a buffer that reuses one.
  self->parent.evict_blocks();
  write_attribute<cuuint64_t>(*this, CU_MEMPOOL_ATTR_USED_MEM_HIGH, 0);
  self->parent.blocks.forget_peaks();
}

DeviceMemoryResource::DeviceMemoryResource(const Device& device) {
  Access::adopt(*this, Pool::of_driver(to_driver(device), CU_MEM_ALLOCATION_TYPE_PINNED));
}

std::vector<Device> DeviceMemoryResource::peer_accessible_by() const {
  std::vector<Device> peers;
  for (const int peer : acquire<Pool>(*this)->peers()) peers.emplace_back(peer);
  return peers;
}

void DeviceMemoryResource::set_peer_accessible_by(const std::vector<Device>& peers) const {
  const auto pool = acquire<Pool>(*this);
  const Device own(device_id());
  std::vector<int> devices;
  for (const Device& peer : peers) {
    if (peer != own && !peer.can_access_peer(own)) {
      throw std::invalid_argument(
          cat("device ", peer.device_id(), " cannot reach the memory of device ", device_id()));
    }
    devices.push_back(peer.device_id());
  }
  pool->set_peers(devices);
}

PinnedMemoryResource::PinnedMemoryResource() {
  Access::adopt(*this, Pool::of_driver(to_driver(Host()), CU_MEM_ALLOCATION_TYPE_PINNED));
}

int PinnedMemoryResource::numa_id() const {
  const CUmemLocation location = peek<Pool>(*this).location;
  return location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA ? location.id : -1;
}

}  // namespace tenure
