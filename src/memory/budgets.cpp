// The budgets and the statistics, as the user sees them.
#include "memory/budgets.hpp"

#include <map>
#include <mutex>

#include "lifetime/reaper.hpp"
#include "memory/cache.hpp"
#include "memory/idle_watch.hpp"
#include "memory/ledger.hpp"
#include "memory/pool_trim.hpp"

namespace tenure {

using namespace detail;

namespace {

// Each budget is the device's memory divided by this.
constexpr std::size_t kDefaultShare = 16;
constexpr auto kLongestWait = std::chrono::seconds(1);

constinit std::mutex g_budgets_mutex;
constinit std::atomic<bool> g_has_budgets{false};
// What was parked when a wait last ran out of time, or zero.
constinit std::atomic<std::size_t> g_parked_at_timeout{0};

struct LowestFree {
  std::mutex mutex;
  std::map<int, std::size_t> by_device;
};

}  // namespace

void detail::choose_default_budgets(int device) {
  if (g_has_budgets.load(std::memory_order_acquire)) return;
  const std::size_t share = Device(device).total_memory() / kDefaultShare;
  const std::lock_guard lock(g_budgets_mutex);
  if (!g_has_budgets.load()) Ledger::set_budgets({.cached = share, .parked = share});
  g_has_budgets.store(true);
}

// The work may be waiting for this very thread. So after a wait in vain, allocations go on until half as much
// again is parked, and such a program loses a few seconds in all.
bool detail::wait_for_parked_budget() {
  const auto is_within_budget = [] { return Ledger::parked() <= Ledger::parked_budget(); };
  const std::size_t parked = Ledger::parked();
  const std::size_t stuck = g_parked_at_timeout.load(std::memory_order_relaxed);
  if (parked < stuck) g_parked_at_timeout.store(0, std::memory_order_relaxed);
  if (is_within_budget() || (stuck <= parked && parked < stuck + stuck / 2)) return false;
  const bool passed = wait_until(
      [&] {
        Reaper::get().release_passed();
        return is_within_budget();
      },
      kLongestWait);
  if (!passed) g_parked_at_timeout.store(Ledger::parked(), std::memory_order_relaxed);
  return true;
}

std::size_t detail::sample_free_memory(ContextState& context) {
  std::size_t free = 0;
  std::size_t total = 0;
  {
    const DriverScope scope(&context);
    cu::MemGetInfo(&free, &total);
  }
  auto& lowest = immortal<LowestFree>();
  const std::lock_guard lock(lowest.mutex);
  std::size_t& known = lowest.by_device.try_emplace(context.device(), free).first->second;
  known = std::min(known, free);
  return free;
}

MemoryStats memory_stats() {
  require_cuda_usable();
  ContextState& context = ContextState::any();
  update_reserved_everywhere();
  MemoryStats stats = Ledger::stats();
  stats.free = sample_free_memory(context);
  auto& lowest = immortal<LowestFree>();
  const std::lock_guard lock(lowest.mutex);
  stats.lowest_free = lowest.by_device.try_emplace(context.device(), stats.free).first->second;
  return stats;
}

void reset_memory_peaks() {
  require_cuda_usable();
  update_reserved_everywhere();
  Ledger::reset_peaks();
  auto& lowest = immortal<LowestFree>();
  const std::lock_guard lock(lowest.mutex);
  lowest.by_device.clear();
}

MemoryBudgets memory_budgets() {
  require_cuda_usable();
  choose_default_budgets(ContextState::default_device());
  return {.cached = Ledger::cached_budget(), .parked = Ledger::parked_budget()};
}

void set_memory_budgets(MemoryBudgetChanges changes) {
  require_cuda_usable();
  choose_default_budgets(ContextState::default_device());
  {
    const std::lock_guard lock(g_budgets_mutex);
    Ledger::set_budgets({.cached = changes.cached.value_or(Ledger::cached_budget()),
                         .parked = changes.parked.value_or(Ledger::parked_budget())});
  }
  g_parked_at_timeout.store(0);
  Cache::evict_past_budget();
  Cache::stalling().trim();
  if (Cache::has_surplus()) IdleWatch::note_activity();
}

}  // namespace tenure
