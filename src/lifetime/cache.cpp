#include "lifetime/cache.hpp"

#include <mutex>
#include <unordered_set>

#include "base/interpreter.hpp"
#include "lifetime/retirement.hpp"

namespace tenure::detail {
namespace {

constexpr Cache::Limits kStallingLimits{.count = 4096, .bytes = std::size_t{512} << 20};
// For all the streams' caches together.
constexpr std::size_t kMaxOwnedBytes = std::size_t{256} << 20;
// How many unfit entries take() looks past.
constexpr int kMaxTries = 16;

constinit std::atomic<std::size_t> g_owned_bytes{0};

struct OwnedCaches {
  std::mutex mutex;
  std::unordered_set<Cache*> all;
};

constexpr auto kEverything = [](const Resource&) { return true; };

}  // namespace

Cache::Cache(Limits limits, const Resource* owner) : limits_(limits), owner_(owner) {
  if (owner_ == nullptr || phase() == Phase::forked) return;
  auto& caches = immortal<OwnedCaches>();
  const std::lock_guard lock(caches.mutex);
  caches.all.insert(this);
}

Cache::~Cache() {
  if (phase() == Phase::forked) return;
  auto& caches = immortal<OwnedCaches>();
  const std::lock_guard lock(caches.mutex);
  caches.all.erase(this);
}

Cache& Cache::stalling() {
  static Cache& cache = *new Cache(kStallingLimits, nullptr);
  return cache;
}

void Cache::account(const Resource& resource, bool entering) noexcept {
  const std::size_t sign = entering ? 1 : ~std::size_t{0};
  const std::size_t bytes = sign * resource.bytes();
  count_.store(count_.load(std::memory_order_relaxed) + sign, std::memory_order_relaxed);
  bytes_.store(bytes_.load(std::memory_order_relaxed) + bytes, std::memory_order_relaxed);
  if (owner_ != nullptr) g_owned_bytes.fetch_add(bytes, std::memory_order_relaxed);
}

bool Cache::try_put(Resource& resource, CacheKey key, const Resource* source) noexcept {
  const Outcome outcome = put(resource, key, source);
  if (outcome != Outcome::full) return outcome == Outcome::stored;
  evict();
  return put(resource, key, source) == Outcome::stored;
}

Cache::Outcome Cache::put(Resource& resource, CacheKey key, const Resource* source) noexcept {
  const std::size_t bytes = resource.bytes();
  const std::lock_guard lock(mutex_);
  if (owner_ != nullptr) {
    // Asked under the lock, so that nothing slips in after the eviction that follows the last handle.
    if (!owner_->has_open_handle() || (source != nullptr && !source->has_open_handle()) ||
        bytes > limits_.bytes)
      return Outcome::refused;
    if (count_ == limits_.count || bytes_ + bytes > limits_.bytes) return Outcome::full;
    if (g_owned_bytes.load(std::memory_order_relaxed) + bytes > kMaxOwnedBytes) return Outcome::full;
  }
  if (stacks_.size() > 4 * limits_.count)
    std::erase_if(stacks_, [](const auto& entry) { return !entry.second; });
  resource.stage_.store(Resource::Stage::cached, std::memory_order_relaxed);
  resource.next_ = std::exchange(stacks_[key], &resource);
  account(resource, true);
  return Outcome::stored;
}

Hold<Resource> Cache::take(CacheKey key, std::size_t bytes) noexcept {
  if (empty()) return {};
  std::unique_lock lock(mutex_);
  const auto stack = stacks_.find(key);
  if (stack == stacks_.end()) return {};
  int tries = kMaxTries;
  for (Resource** link = &stack->second; *link != nullptr && tries-- > 0; link = &(*link)->next_) {
    Resource& resource = **link;
    // A closed handle that still points to it must not come back to life.
    if (Resource::handles(resource.state_.load()) > 0 || resource.bytes() < bytes) continue;
    *link = resource.next_;
    account(resource, false);
    lock.unlock();
    resource.stage_.store(Resource::Stage::held, std::memory_order_relaxed);
    resource.state_.store(Resource::kHold, std::memory_order_release);
    resource.origin_.store(interpreter().origin(), std::memory_order_relaxed);
    return Hold<Resource>::adopt(&resource);
  }
  return {};
}

Resource* Cache::extract(FunctionRef<bool(const Resource&)> matches, Resource* list) noexcept {
  const std::lock_guard lock(mutex_);
  for (auto& [key, top] : stacks_) {
    for (Resource** link = &top; *link != nullptr;) {
      Resource& resource = **link;
      if (!matches(resource)) {
        link = &resource.next_;
        continue;
      }
      *link = std::exchange(resource.next_, list);
      list = &resource;
      account(resource, false);
      resource.stage_.store(Resource::Stage::held, std::memory_order_relaxed);
    }
  }
  return list;
}

void Cache::evict() noexcept { Retirement::evict(extract(kEverything, nullptr), owner_ == nullptr); }

void Cache::evict_if_idle() {
  if (!empty() && Timeline::wait_for_all({})) evict();
}

bool Cache::any_in_streams() noexcept { return g_owned_bytes.load(std::memory_order_relaxed) > 0; }

void Cache::trim() {
  if (count_ <= limits_.count && bytes_ <= limits_.bytes) return;
  Timeline::wait_for_all(std::chrono::steady_clock::duration::max());
  evict();
}

void Cache::evict_everywhere(FunctionRef<bool(const Resource&)> matches) noexcept {
  Resource* list = nullptr;
  {
    auto& caches = immortal<OwnedCaches>();
    const std::lock_guard lock(caches.mutex);
    for (Cache* cache : caches.all) list = cache->extract(matches, list);
  }
  Retirement::evict(list, false);
}

}  // namespace tenure::detail
