#pragma once

#include <atomic>
#include <cstddef>

#include "lifetime/resource.hpp"
#include "tenure/memory_stats.hpp"

namespace tenure::detail {

// The order of the sums, which guard no other memory.
inline constexpr auto kRelaxed = std::memory_order_relaxed;

// Returns true if `value` is a new peak.
inline bool raise_peak(std::atomic<std::size_t>& peak, std::size_t value) noexcept {
  std::size_t known = peak.load(std::memory_order_relaxed);
  while (known < value) {
    if (peak.compare_exchange_weak(known, value, std::memory_order_relaxed)) return true;
  }
  return false;
}

// The sums of the resources' footprints by stage, and the budgets for them.
class Ledger {
 public:
  // The resource has got its memory from the driver.
  static void note_allocated(Resource& resource) noexcept;
  // For Resource::set_stage().
  static void note_stage(Resource& resource, LifeStage from, LifeStage to) noexcept;
  // The caches keep their own sum, under their mutex.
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
