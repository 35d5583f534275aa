#include "lifetime/registry.hpp"

#include <array>
#include <mutex>

#include "base/interpreter.hpp"
#include "platform/fork.hpp"

namespace tenure::detail {
namespace {

// The registry is several lists, so that threads seldom share one.
struct alignas(64) Shard {
  std::mutex mutex;
  Resource* first = nullptr;
};
constinit std::array<Shard, 16> g_shards;

Shard& shard_of(const Resource& resource) {
  return g_shards[(reinterpret_cast<std::uintptr_t>(&resource) >> 12) % g_shards.size()];
}

// A child that was forked before the driver was loaded goes on using the lists.
[[gnu::constructor]] void keep_lists_whole_across_forks() {
  const auto lock = [] {
    for (Shard& shard : g_shards) shard.mutex.lock();
  };
  const auto unlock = [] {
    for (Shard& shard : g_shards) shard.mutex.unlock();
  };
  add_fork_hooks({.before = lock, .in_parent = unlock, .in_child = unlock});
}

}  // namespace

void register_resource(Resource& resource) noexcept { ResourceRegistry::add(resource); }

void ResourceRegistry::add(Resource& resource) noexcept {
  if (phase() == Phase::forked) return;
  resource.origin_.store(interpreter().origin(), std::memory_order_relaxed);
  Shard& shard = shard_of(resource);
  const std::lock_guard lock(shard.mutex);
  resource.next_registered_ = std::exchange(shard.first, &resource);
  if (resource.next_registered_ != nullptr) resource.next_registered_->previous_registered_ = &resource;
}

void ResourceRegistry::remove(Resource& resource) noexcept {
  Shard& shard = shard_of(resource);
  const std::lock_guard lock(shard.mutex);
  Resource* previous = resource.previous_registered_;
  (previous != nullptr ? previous->next_registered_ : shard.first) = resource.next_registered_;
  if (resource.next_registered_ != nullptr) resource.next_registered_->previous_registered_ = previous;
}

std::vector<Resource*> ResourceRegistry::pin_all() {
  std::vector<Resource*> all;
  for (Shard& shard : g_shards) {
    const std::lock_guard lock(shard.mutex);
    for (Resource* resource = shard.first; resource != nullptr; resource = resource->next_registered_) {
      all.push_back(resource);
      resource->pin();
    }
  }
  return all;
}

}  // namespace tenure::detail
