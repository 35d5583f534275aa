#include "memory/ledger.hpp"

#include <algorithm>

#include "base/tracing.hpp"
#include "memory/history.hpp"

namespace tenure::detail {
namespace {

using Bytes = std::atomic<std::size_t>;
// For the time before the first allocation, when the size of the device is not known.
constexpr std::size_t kFirstBudget = std::size_t{256} << 20;

// Live and cached bytes together, so that a block that goes through a cache changes only one sum.
constinit Bytes g_kept{0};
constinit Bytes g_parked{0};
constinit Bytes g_cached{0};
constinit Bytes g_reserved{0};
constinit Bytes g_peak_live{0};
constinit Bytes g_peak_parked{0};
constinit Bytes g_peak_cached{0};
constinit Bytes g_peak_reserved{0};
constinit Bytes g_cached_budget{kFirstBudget};
constinit Bytes g_parked_budget{kFirstBudget};

bool is_kept(LifeStage stage) noexcept { return stage == LifeStage::held || stage == LifeStage::cached; }

// The difference can be negative for a moment, since parked buffers may share their parents' memory.
std::size_t live() noexcept {
  const std::size_t difference = g_kept.load(kRelaxed) - g_cached.load(kRelaxed);
  return static_cast<std::ptrdiff_t>(difference) < 0 ? 0 : difference;
}

void move_footprint(Footprint footprint, LifeStage from, LifeStage to) noexcept {
  const std::size_t bytes = footprint.bytes;
  if (bytes == 0) return;
  // The parents count it as live until their own release.
  if (to == LifeStage::released && footprint.is_parents) to = LifeStage::held;
  if (is_kept(from) != is_kept(to)) g_kept.fetch_add(is_kept(to) ? bytes : -bytes, kRelaxed);
  if (from == LifeStage::parked) g_parked.fetch_sub(bytes, kRelaxed);
  if (to == LifeStage::parked) raise_peak(g_peak_parked, g_parked.fetch_add(bytes, kRelaxed) + bytes);
  if (to == LifeStage::released && !footprint.is_pooled) Ledger::note_reserved(bytes, 0);
}

}  // namespace

void Ledger::note_allocated(Resource& resource) noexcept {
  const Footprint footprint = resource.footprint();
  if (!footprint.is_pooled) note_reserved(0, footprint.bytes);
  note_stage(resource, LifeStage::evicted, LifeStage::held);
}

void Ledger::note_stage(Resource& resource, LifeStage from, LifeStage to) noexcept {
  if (!is_kept(from) || !is_kept(to)) move_footprint(resource.footprint(), from, to);
  if (to == LifeStage::held) raise_peak(g_peak_live, live());
  if (!is_tracing() || resource.footprint().bytes == 0) [[likely]]
    return;
  if (from == LifeStage::held) History::note_dropped(resource);
  to == LifeStage::held ? History::note_live(resource) : History::note_sums();
}

void Ledger::set_cached(std::size_t bytes) noexcept {
  g_cached.store(bytes, kRelaxed);
  raise_peak(g_peak_cached, bytes);
  if (is_tracing()) History::note_sums();
}

void Ledger::note_reserved(std::size_t before, std::size_t after) noexcept {
  const std::size_t change = after - before;  // It wraps around for a decrease.
  const std::size_t reserved = g_reserved.fetch_add(change, kRelaxed) + change;
  if (after > before) raise_peak(g_peak_reserved, reserved);
  if (after != before && is_tracing()) History::note_sums();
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
