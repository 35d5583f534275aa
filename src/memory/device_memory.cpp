// The memory resource that each device allocates from.
#include <mutex>
#include <stdexcept>
#include <unordered_map>

#include "driver/calling_thread.hpp"
#include "tenure/memory_pool.hpp"

namespace tenure {

using namespace detail;

namespace {

struct Chosen {
  std::mutex mutex;
  std::unordered_map<int, std::shared_ptr<MemoryResource>> by_device;
};

}  // namespace

std::shared_ptr<MemoryResource> Device::memory_resource() const {
  if (phase() == Phase::forked) throw_cuda_unusable();
  auto& chosen = immortal<Chosen>();
  {
    const std::lock_guard lock(chosen.mutex);
    if (const auto known = chosen.by_device.find(id_); known != chosen.by_device.end()) return known->second;
  }
  std::shared_ptr<MemoryResource> first;
  if (properties().memory_pools_supported()) {
    first = std::make_shared<DeviceMemoryResource>(*this);
  } else {
    first = std::make_shared<LegacyDeviceMemoryResource>(*this);
  }
  const std::lock_guard lock(chosen.mutex);
  return chosen.by_device.try_emplace(id_, first).first->second;
}

void Device::set_memory_resource(std::shared_ptr<MemoryResource> resource) const {
  if (!resource) throw std::invalid_argument("the memory resource is null");
  if (phase() == Phase::forked) throw_cuda_unusable();
  auto& chosen = immortal<Chosen>();
  const std::lock_guard lock(chosen.mutex);
  chosen.by_device[id_].swap(resource);  // So the old one goes after the lock.
}

Buffer Device::allocate(std::size_t size, const Stream& stream) const {
  return memory_resource()->allocate(size, stream);
}

}  // namespace tenure
