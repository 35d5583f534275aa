#include "lifetime/retirement.hpp"

#include <algorithm>
#include <mutex>
#include <vector>

#include "base/text.hpp"
#include "base/wait.hpp"
#include "base/warning.hpp"
#include "driver/fault.hpp"
#include "lifetime/cache.hpp"
#include "lifetime/finalizer_scope.hpp"
#include "lifetime/reaper.hpp"
#include "lifetime/registry.hpp"

namespace tenure::detail {
namespace {

using Effort = Timeline::Effort;
using Progress = Timeline::Progress;

// A finalizer that drops an object whose finalizer drops another recurses through user code. Past this depth,
// the outermost run takes over.
constexpr int kMaxDepth = 16;
// How long close() gives the device to fall idle before it leaves a stalling release for later.
constexpr auto kIdleGrace = std::chrono::milliseconds(20);

// Turns an open-ended use into one of everything that is on its stream now.
bool bound(Use& use) noexcept {
  if (use.timeline->has_ended(use)) return false;
  if (use.open_ended) use = {use.timeline, use.timeline->submitted() + 1, false};
  return true;
}

void wait_for_work(const Resource& resource) {
  for (Use use : resource.uses()) {
    if (bound(use)) use.timeline->wait(use.count);
  }
}

// The resources that hold this one, directly or not. None if the user can still reach any of them.
std::vector<const Resource*> dropped_holders(const Snapshot& snapshot, const Resource& resource) {
  Snapshot::Holders holders = snapshot.holders();
  std::vector<const Resource*> found{&resource};
  for (std::size_t next = 0; next < found.size(); ++next) {
    for (const Snapshot::Entry* holder : std::exchange(holders[found[next]], {})) {
      if (holder->handles > 0) return {};
      found.push_back(holder->resource);
    }
  }
  found.erase(found.begin());
  return found;
}

// Pending work defers a release just as well through a parked graph or child.
void wait_for_dropped_holders(const Resource& resource) {
  const Snapshot snapshot(Snapshot::Purpose::report);
  const std::vector<const Resource*> holders = dropped_holders(snapshot, resource);
  for (const Resource* holder : holders) wait_for_work(*holder);
  if (!holders.empty()) Reaper::get().settle();
}

}  // namespace

void Retirement::date(Resource& resource) noexcept {
  resource.era_ = t_thread.cleanup_depth > 0 ? t_thread.era : Reaper::era();
  resource.next_ = nullptr;
}

[[gnu::noinline]] void retire(Resource& resource) noexcept {
  if (!may_release()) return;
  Retirement::date(resource);
  ThreadState& thread = t_thread;
  if (called_by_driver()) {
    Reaper::get().defer(resource);
  } else if (thread.cleanup_depth >= kMaxDepth) {
    resource.next_ = std::exchange(thread.overflow, &resource);
  } else {
    // What a sync() or the exit sets free has no later chance to find out that its work is over.
    const bool last_chance = thread.batch_depth > 0 || phase() == Phase::exiting;
    Retirement(&resource, {.effort = last_chance ? Effort::query : Effort::fence}).run();
  }
}

void Retirement::close(Hold<Resource> last, bool wait) {
  if (called_by_driver()) {
    if (wait) throw_cuda_unusable();
    return;
  }
  if (wait) {
    wait_for_work(*last);
    if (Resource::holds(last->state_.load()) > 1 && !Reaper::get().is_idle()) wait_for_dropped_holders(*last);
  }
  Resource& resource = *last.leak();
  if (!resource.subtract_hold()) return;
  date(resource);
  Retirement retirement(&resource, {.effort = Effort::query,
                                    .stall = wait ? Stall::always : Stall::if_idle,
                                    .reuse = false,
                                    .wait = wait,
                                    .raise = true});
  retirement.run();
  if (retirement.error_) std::rethrow_exception(retirement.error_);
}

void Retirement::evict(Resource* list, bool may_stall) noexcept {
  if (list != nullptr && called_by_driver()) {
    while (list != nullptr) Reaper::get().defer(*std::exchange(list, list->next_));
    return;
  }
  resume(list, {.stall = may_stall ? Stall::always : Stall::never, .reuse = false});
}

void Retirement::resume(Resource* list, Policy policy) noexcept {
  if (list != nullptr) Retirement(list, policy).run();
}

void Retirement::run() noexcept {
  ThreadState& thread = t_thread;
  const std::uint32_t outer_era = thread.era;
  const bool outermost = thread.cleanup_depth++ == 0;
  const auto process_all = [&](Resource*& list) {
    while (list != nullptr && may_release()) {
      Resource& resource = *std::exchange(list, list->next_);
      thread.era = resource.era_;
      process(resource);
    }
  };
  do {
    process_all(todo_);
    if (user_code_ != nullptr) {
      const FinalizerScope scope;
      attached_ = true;
      interpreter().run_attached([&] { process_all(user_code_); });
      attached_ = false;
    }
    if (todo_ == nullptr && outermost && thread.overflow != nullptr) {
      // These were dropped, so a close() neither waits for them nor raises their failures.
      policy_ = {.effort = policy_.effort, .user_code = policy_.user_code};
      todo_ = std::exchange(thread.overflow, nullptr);
    }
  } while (todo_ != nullptr && may_release());
  --thread.cleanup_depth;
  thread.era = outer_era;
}

void Retirement::process(Resource& resource) noexcept {
  if (resource.has(Resource::kView)) {
    for (const Use use : resource.uses()) resource.kept_[0]->stamp(use);
    return finish(resource);
  }
  if (resource.has(Resource::kSynchronizes) && !synchronized(resource)) return;
  Timeline* timeline = resource.release_timeline();
  const bool user_code = resource.has(Resource::kRunsUserCode);
  const bool ordered = !user_code && !resource.has(Resource::kHostReaches);
  if (!outlived_its_work(resource, ordered ? timeline : nullptr)) return;
  if (user_code && !attached_) {
    if (!policy_.user_code) return Reaper::get().defer(resource);
    resource.next_ = std::exchange(user_code_, &resource);
    return;
  }
  if (cached(resource)) return;
  if (release(resource, timeline)) return finish(resource);
  // That count is not reached until the stream has been fenced, after the capture.
  Reaper::get().park(resource, {timeline, timeline->submitted() + 1, false});
}

bool Retirement::synchronized(Resource& resource) noexcept {
  const Uses uses = resource.uses();
  for (std::size_t index = 0; index < uses.size(); ++index) {
    const Use use = uses[index];
    if (!use.open_ended) continue;
    try {
      while (!use.timeline->synchronize_if_idle(use)) {
        const Use queued{use.timeline, use.timeline->submitted() + 1, false};
        if (policy_.wait && wait_for(queued)) continue;
        Reaper::get().park(resource, queued);
        return false;
      }
      // Nothing stamps the dead, so the use is still in its place.
      const auto lock = resource.lock_uses();
      resource.uses_[index] = {use.timeline, 0, false};
    } catch (...) {
      fail(resource);  // A fence is all that is left to go by.
    }
  }
  return true;
}

bool Retirement::outlived_its_work(Resource& resource, Timeline* order) noexcept {
  Uses pending;
  {
    const auto lock = resource.lock_uses();
    for (Use& use : resource.uses_) {
      // A free in the stream's own order follows whatever is queued there, seen by us or not.
      if (use.open_ended && use.timeline == order) use.open_ended = false;
      if (bound(use)) pending.push_back(use);
    }
  }
  const Use* blocking = nullptr;
  for (const Use& use : pending) {
    if (policy_.wait && wait_for(use)) continue;
    if (order != nullptr && order->follows(use)) continue;
    // Each is fenced now, not when its turn comes, so that the fence covers as little later work as it can.
    if (use.timeline->check(use.count, policy_.effort) != Progress::ended && blocking == nullptr)
      blocking = &use;
  }
  if (blocking != nullptr) Reaper::get().park(resource, *blocking);
  return blocking == nullptr;
}

void Retirement::stop_waiting() noexcept {
  if (!error_) error_ = std::current_exception();
  policy_.wait = false;
  policy_.stall = Stall::never;
}

bool Retirement::wait_for(Use use) noexcept {
  try {
    return use.timeline->wait(use.count);
  } catch (...) {
    stop_waiting();
    return false;
  }
}

bool Retirement::may_stall() noexcept {
  if (policy_.stall != Stall::if_idle && !policy_.wait) return policy_.stall == Stall::always;
  try {
    // The release itself would wait for the same work, but deaf to Ctrl-C.
    return Timeline::wait_for_all(policy_.wait ? Clock::duration::max() : kIdleGrace);
  } catch (...) {
    stop_waiting();
    return false;
  }
}

bool Retirement::cached(Resource& resource) noexcept {
  // With the context gone, a release has nothing left to wait for.
  if (resource.context() != nullptr && resource.context()->known_lost()) return false;
  const bool wanted = resource.has(Resource::kStallsDevice) ? !may_stall() : policy_.reuse;
  Cache* cache = wanted ? resource.cache() : nullptr;
  if (cache == nullptr) return false;
  resource.entering_cache();
  const Cache::Outcome outcome = cache->put(resource);
  if (outcome != Cache::Outcome::full) return outcome == Cache::Outcome::stored;
  cache->evict();
  return cache->put(resource) == Cache::Outcome::stored;
}

bool Retirement::release(Resource& resource, Timeline* timeline) noexcept {
  if (policy_.reuse && resource.release_quickly()) return true;
  const bool user_code = resource.has(Resource::kRunsUserCode);
  const bool queued = timeline != nullptr && !user_code;
  // A stream that is stuck with a full queue would not take the release, and so hold up the exit.
  if (queued && phase() == Phase::exiting &&
      timeline->check(timeline->submitted(), Effort::query) != Progress::ended) {
    return false;
  }
  bool begun = false;
  const auto release = [&] {
    begun = true;
    resource.release();
  };
  try {
    ContextState* context = resource.context();
    if (!resource.has(Resource::kCallsDriver)) {
      release();
    } else if (context == nullptr || context->alive()) {
      const DriverScope scope(context);
      if (queued) return timeline->outside_capture(release);
      if (timeline != nullptr && timeline->is_capturing()) return false;
      release();
    }
  } catch (...) {
    fail(resource);
  }
  try {
    // The driver's object is out of reach, but tables must still forget the record.
    if (!begun) resource.release_without_context();
  } catch (...) {
    fail(resource);
  }
  return true;
}

void Retirement::fail(const Resource& resource) noexcept {
  const bool raise = policy_.raise && !error_;
  try {
    throw;
  } catch (const CudaError& error) {
    const auto code = static_cast<CUresult>(error.code());
    if (code == CUDA_ERROR_DEINITIALIZED && phase() != Phase::running) return;
    const auto faulted = [&](ContextState* context) { return context->is_faulted_with(code); };
    if (is_fault(code) && std::ranges::any_of(ContextState::all(), faulted)) {
      if (fault_was_raised()) return;
      if (!raise) return note_unraised(code);
      note_raised(code);
    }
  } catch (...) {
    // A user's resource meets the fault through another library, which has exceptions of its own.
    ContextState* context = resource.context();
    if (fault_was_raised() && context != nullptr && context->is_faulted_with(CUDA_ERROR_LAUNCH_FAILED))
      return;
  }
  if (raise) {
    error_ = std::current_exception();
  } else {
    warn(cat("releasing a ", resource.kind()), std::current_exception());
  }
}

void Retirement::finish(Resource& resource) noexcept {
  Snapshot::remove(resource);
  resource.stage_.store(Resource::Stage::released, std::memory_order_relaxed);
  std::unique_lock lock(resource.lock_);
  const auto parents = std::move(resource.kept_);
  lock.unlock();
  for (Resource* parent : parents) {
    if (parent == nullptr || !parent->subtract_hold()) continue;
    parent->era_ = resource.era_;
    parent->next_ = std::exchange(todo_, parent);
  }
  resource.unpin();
}

}  // namespace tenure::detail
