#include "memory/idle_watch.hpp"

#include <algorithm>

#include "base/warning.hpp"
#include "driver/fault.hpp"
#include "lifetime/context_owner.hpp"
#include "lifetime/reaper.hpp"
#include "memory/cache.hpp"
#include "memory/pool_trim.hpp"

namespace tenure::detail {
namespace {

constexpr auto kTickPeriod = std::chrono::milliseconds(200);
// The process is idle after this many periods without activity.
constexpr int kQuietPeriods = 3;
// A busy process's pools keep what they have used within this many periods.
constexpr int kRecentPeriods = 5;

// Only the reaper's thread uses these.
constinit int g_quiet_periods = 0;
constinit int g_busy_periods = 0;

bool is_idle(Timeline& timeline) {
  // A stream that is ours only during a call has a fence behind all its work, and may not be asked itself.
  if (timeline.fencing() == Timeline::Fencing::eager)
    return timeline.query_progress(timeline.issued(), Timeline::Effort::poll) == Timeline::Progress::ended;
  if (!timeline.is_exposed() && timeline.has_ended(timeline.numbered())) return true;
  return timeline.stream_id() == 0 || timeline.synchronize_if_idle(timeline.until_idle());
}

}  // namespace

void IdleWatch::turn_on() noexcept {
  if (state_.exchange(State::active) == State::off) Reaper::get().schedule(tick, kTickPeriod);
}

void IdleWatch::tick() noexcept {
  const bool was_active = state_.exchange(State::quiet) == State::active;
  g_quiet_periods = was_active ? 0 : std::min(g_quiet_periods + 1, kQuietPeriods);
  Cache::stalling().trim();
  if (g_quiet_periods < kQuietPeriods) {
    g_busy_periods = (g_busy_periods + 1) % kRecentPeriods;
    if (g_busy_periods == 0) trim_pools_past_budget();
  } else {
    Cache::evict_reusable();
    // Whatever arrives from here on turns the watch on again, and whatever arrived before is seen below.
    state_.store(State::off);
    if (trim_pools({}) && !Cache::has_surplus()) return;
    State off = State::off;
    state_.compare_exchange_strong(off, State::quiet);
  }
  Reaper::get().schedule(tick, kTickPeriod);
}

bool are_all_streams_idle() noexcept {
  bool idle = true;
  run_cleanup("asking whether the streams are idle", nullptr, [&] {
    idle = std::ranges::all_of(Timeline::all(), [](Timeline* timeline) { return is_idle(*timeline); });
  });
  return idle;
}

void run_cleanup(const char* activity, ContextState* context, FunctionRef<void()> cleanup) noexcept {
  // A context whose owner has died cleans up by itself, and may be doing so now.
  Resource* owner = context != nullptr ? owning_resource(*context) : nullptr;
  const auto hold = Hold<Resource>::if_alive(owner);
  if (owner != nullptr && !hold) return;
  std::exception_ptr failure;
  try {
    const CleanupScope cleanup_scope;
    if (context == nullptr) return cleanup();
    if (!context->alive()) return;
    const DriverScope scope(context);
    cleanup();
  } catch (const CudaError& error) {
    const CleanupScope cleanup_scope;
    const auto code = static_cast<CUresult>(error.code());
    const auto faulted = [&](ContextState* any) { return any->is_faulted_with(code); };
    if (is_fault(code) && std::ranges::any_of(ContextState::all(), faulted)) {
      note_unraised(code);
    } else if (may_release()) {
      failure = std::current_exception();
    }
  } catch (...) {
    failure = std::current_exception();
  }
  if (failure) warn(activity, failure);
}

}  // namespace tenure::detail
