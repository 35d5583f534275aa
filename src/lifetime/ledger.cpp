#include "lifetime/ledger.hpp"

#include <algorithm>

#include "lifetime/history.hpp"

namespace tenure::detail {
namespace {

using Bytes = std::atomic<std::size_t>;
constexpr auto kRelaxed = std::memory_order_relaxed;
// For the time before the first allocation, when the size of the device is not known.
constexpr std::size_t kFirstBudget = std::size_t{256} << 20;

constinit Bytes g_owned{0};
constinit Bytes g_parked{0};
constinit Bytes g_cached{0};
constinit Bytes g_reserved{0};
constinit Bytes g_peak_live{0};
constinit Bytes g_peak_parked{0};
constinit Bytes g_peak_cached{0};
constinit Bytes g_peak_reserved{0};
constinit Bytes g_cached_budget{kFirstBudget};
constinit Bytes g_parked_budget{kFirstBudget};

std::size_t live() noexcept {
  const std::size_t owned = g_owned.load(kRelaxed);
  return owned - std::min(owned, g_parked.load(kRelaxed) + g_cached.load(kRelaxed));
}

}  // namespace

void Ledger::note_allocated(Resource& resource) noexcept {
  const Footprint footprint = resource.footprint();
  g_owned.fetch_add(footprint.bytes, kRelaxed);
  if (!footprint.is_pooled) note_reserved(0, footprint.bytes);
  note_reused(resource);
}

void Ledger::note_released(Resource& resource) noexcept {
  const Footprint footprint = resource.footprint();
  if (footprint.bytes == 0 || footprint.is_parents) return;
  g_owned.fetch_sub(footprint.bytes, kRelaxed);
  if (!footprint.is_pooled) note_reserved(footprint.bytes, 0);
  History::note_dropped(resource);
  History::note_sums();
}

void Ledger::note_reused(Resource& resource) noexcept {
  raise_peak(g_peak_live, live());
  History::note_live(resource);
}

void Ledger::note_unused(Resource& resource) noexcept { History::note_dropped(resource); }

void Ledger::note_parked(Resource& resource) noexcept {
  const std::size_t bytes = resource.footprint().bytes;
  raise_peak(g_peak_parked, g_parked.fetch_add(bytes, kRelaxed) + bytes);
  History::note_dropped(resource);
}

void Ledger::note_unparked(Resource& resource) noexcept {
  g_parked.fetch_sub(resource.footprint().bytes, kRelaxed);
}

void Ledger::set_cached(std::size_t bytes) noexcept {
  g_cached.store(bytes, kRelaxed);
  raise_peak(g_peak_cached, bytes);
  History::note_sums();
}

void Ledger::note_reserved(std::size_t before, std::size_t after) noexcept {
  const std::size_t change = after - before;  // It wraps around for a decrease.
  const std::size_t reserved = g_reserved.fetch_add(change, kRelaxed) + change;
  if (after > before) raise_peak(g_peak_reserved, reserved);
  if (after != before) History::note_sums();
}

std::size_t Ledger::parked() noexcept { return g_parked.load(kRelaxed); }

MemoryStats Ledger::stats() noexcept {
  return {.live = live(),
          .parked = parked(),
          .cached = g_cached.load(kRelaxed),
          .reserved = g_reserved.load(kRelaxed),
          .peak_live = g_peak_live.load(kRelaxed),
          .peak_parked = g_peak_parked.load(kRelaxed),
          .peak_cached = g_peak_cached.load(kRelaxed),
          .peak_reserved = g_peak_reserved.load(kRelaxed)};
}

void Ledger::reset_peaks() noexcept {
  const MemoryStats now = stats();
  g_peak_live.store(now.live, kRelaxed);
  g_peak_parked.store(now.parked, kRelaxed);
  g_peak_cached.store(now.cached, kRelaxed);
  g_peak_reserved.store(now.reserved, kRelaxed);
  History::reset_peak();
}

std::size_t Ledger::cached_budget() noexcept { return g_cached_budget.load(kRelaxed); }
std::size_t Ledger::parked_budget() noexcept { return g_parked_budget.load(kRelaxed); }

void Ledger::set_budgets(MemoryBudgets budgets) noexcept {
  g_cached_budget.store(budgets.cached, kRelaxed);
  g_parked_budget.store(budgets.parked, kRelaxed);
}

}  // namespace tenure::detail
