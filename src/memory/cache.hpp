#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "lifetime/resource.hpp"
#include "lifetime/timeline.hpp"

namespace tenure::detail {

// Which cached blocks can stand in for each other, if their sizes allow.
struct CacheKey {
  const void* source = nullptr;  // Null for a resource that only waits to be released.
  const ContextState* context = nullptr;
  bool operator==(const CacheKey&) const = default;
};

// Dead resources whose release is put off: to be handed out again, or because it would stall the device. They
// keep their stamps and their parents, so evicting one is just retiring it again.
//
// Each stream has a cache, and two more belong to no stream. All share one budget and one order of eviction,
// in which the block that was dropped first goes first. No call but an eviction reaches the driver. An
// object of this class only names a cache.
class Cache {
 public:
  struct Taken {
    Hold<Resource> block;
    // The number of the taker's last work that may have used the block.
    std::uint64_t last_use = 0;
  };

  // For dead resources that later work on the timeline's stream may use at once. They hold that stream, which
  // evicts them all in on_last_handle().
  static Cache of(Timeline& timeline) noexcept { return {kFirstStream + timeline.index(), &timeline}; }
  // For memory that is in no stream's order, and whose work has ended.
  static Cache unordered() noexcept { return {kUnordered, nullptr}; }
  // For every release that waits for the whole device. It takes whatever comes, and only trim(),
  // evict_if_idle() and evict() make those releases.
  static Cache stalling() noexcept { return {kStalling, nullptr}; }
  // False if TENURE_CACHE=0.
  static bool is_reuse_enabled() noexcept;

  // Takes a dead resource, and evicts older ones to stay within the budget. The stream's work up to
  // `last_use` may still use it. Returns false if it is past the budget by itself, or one of `owners` has no
  // open handle.
  bool try_put(Resource& resource, CacheKey key = {}, std::uint64_t last_use = 0,
               std::initializer_list<const Resource*> owners = {}) const noexcept;
  // The block of `least` to `most` bytes that fits best, alive again, or nothing. If a stream's cache has
  // none, it may be another stream's, where the taker's work follows all that may use it.
  Taken take(CacheKey key, std::size_t least, std::size_t most) const noexcept;

  // Releases what is here. Failures become warnings.
  void evict() const noexcept;
  // Evicts if every stream that we know is idle.
  void evict_if_idle() const noexcept;
  // Evicts if the stalling cache is past its share of the budget, and every stream that we know is idle.
  void trim() const noexcept;
  bool empty() const noexcept;
  // True if this is the stalling cache, and it has more than its share of the budget.
  bool is_past_share() const noexcept;

  // The next four leave the stalling cache alone.
  static void evict_reusable() noexcept;
  static void evict_source(const void* source) noexcept;
  // Evicts the oldest blocks of at least `least` bytes with that key, until they add up to `bytes`.
  static void evict_oldest(CacheKey key, std::size_t least, std::size_t bytes) noexcept;
  static void evict_past_budget() noexcept;
  // True if some cache has a block of `least` to `most` bytes. It may overlook one near those limits.
  static bool has_block(CacheKey key, std::size_t least, std::size_t most) noexcept;
  // True if anything is cached that an idle process should give back.
  static bool has_surplus() noexcept;

 private:
  struct Entry;
  struct Shelf;
  class Store;

  static constexpr std::size_t kUnordered = 0;
  static constexpr std::size_t kStalling = 1;
  static constexpr std::size_t kFirstStream = 2;

  Cache(std::size_t index, Timeline* order) noexcept : index_(index), order_(order) {}
  bool stalls() const noexcept { return index_ == kStalling; }

  std::size_t index_;
  Timeline* order_;  // Null for a cache of no stream.
};

}  // namespace tenure::detail
