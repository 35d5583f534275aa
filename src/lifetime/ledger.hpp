#pragma once

#include <atomic>
#include <cstddef>

#include "lifetime/resource.hpp"
#include "tenure/memory_stats.hpp"

namespace tenure::detail {

// Returns true if `value` is a new peak.
inline bool raise_peak(std::atomic<std::size_t>& peak, std::size_t value) noexcept {
  std::size_t known = peak.load(std::memory_order_relaxed);
  while (known < value) {
    if (peak.compare_exchange_weak(known, value, std::memory_order_relaxed)) return true;
  }
  return false;
}

// The sums of the resources' footprints by state, and the budgets for them. Memory is live unless it is
// parked or cached, so a block that goes through a cache changes only one sum.
class Ledger {
 public:
  // The resource has got its memory from the driver. Retirement calls note_released() in the end.
  static void note_allocated(Resource& resource) noexcept;
  static void note_released(Resource& resource) noexcept;
  // The resource has left a cache for a new user.
  static void note_reused(Resource& resource) noexcept;
  // The resource is about to be cached.
  static void note_unused(Resource& resource) noexcept;
  static void note_parked(Resource& resource) noexcept;
  static void note_unparked(Resource& resource) noexcept;
  // Needs the caches' mutex.
  static void set_cached(std::size_t bytes) noexcept;
  // What a pool has from the system has changed.
  static void note_reserved(std::size_t before, std::size_t after) noexcept;

  static std::size_t parked() noexcept;
  // Without the two figures of free memory.
  static MemoryStats stats() noexcept;
  static void reset_peaks() noexcept;

  static std::size_t cached_budget() noexcept;
  static std::size_t parked_budget() noexcept;
  static void set_budgets(MemoryBudgets budgets) noexcept;
};

}  // namespace tenure::detail
