#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>
#include <unordered_map>

#include "base/function_ref.hpp"
#include "lifetime/resource.hpp"

namespace tenure::detail {

// Which cached resources can stand in for each other.
struct CacheKey {
  const void* source = nullptr;
  std::size_t size = 0;
  bool operator==(const CacheKey&) const = default;
};

// Dead resources whose release is put off: to be handed out again, or because it would stall the device. They
// keep their stamps and their parents, so evicting one is just retiring it again.
class Cache {
 public:
  struct Limits {
    std::size_t count;
    std::size_t bytes;
  };

  // Everything in the cache holds `owner`, if there is one. The owner evicts it all in on_last_handle().
  Cache(Limits limits, const Resource* owner);
  Cache(const Cache&) = delete;
  Cache& operator=(const Cache&) = delete;
  ~Cache();

  // For every release that waits for the whole device. It takes whatever comes; whoever is about to create
  // another such resource calls trim() first.
  static Cache& stalling();

  // Takes a dead resource, after evicting all others if there is no room. It refuses, and returns false, if
  // the resource is too large, or once the cache's owner or `source` has no open handle.
  bool try_put(Resource& resource, CacheKey key, const Resource* source = nullptr) noexcept;
  // A resource with that key and at least that many bytes, alive again, or nothing. Calls no driver function.
  Hold<Resource> take(CacheKey key, std::size_t bytes) noexcept;
  bool empty() const noexcept { return count_.load(std::memory_order_relaxed) == 0; }
  // Releases what is here. Failures become warnings.
  void evict() noexcept;
  // Evicts if all our work has ended.
  void evict_if_idle();
  // Evicts if the cache is past its limits. It waits for the device first, and signal handlers may throw.
  void trim();
  // Evicts what matches, in every cache but the stalling one.
  static void evict_everywhere(FunctionRef<bool(const Resource&)> matches) noexcept;
  // True if any cache but the stalling one has something.
  static bool any_in_streams() noexcept;

 private:
  enum class Outcome { stored, refused, full };
  Outcome put(Resource& resource, CacheKey key, const Resource* source) noexcept;
  // Moves what matches to the front of `list`, and returns the new front.
  Resource* extract(FunctionRef<bool(const Resource&)> matches, Resource* list) noexcept;
  void account(const Resource& resource, bool entering) noexcept;

  struct Hash {
    std::size_t operator()(CacheKey key) const noexcept {
      return reinterpret_cast<std::size_t>(key.source) * 31 + key.size;
    }
  };

  const Limits limits_;
  const Resource* const owner_;
  std::mutex mutex_;  // Guards stacks_ and the changes of the two sums.
  std::unordered_map<CacheKey, Resource*, Hash> stacks_;
  std::atomic<std::size_t> count_{0};
  std::atomic<std::size_t> bytes_{0};
};

}  // namespace tenure::detail
