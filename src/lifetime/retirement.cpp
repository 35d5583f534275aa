#include "lifetime/retirement.hpp"

#include <algorithm>
#include <mutex>

#include "base/text.hpp"
#include "base/wait.hpp"
#include "base/warning.hpp"
#include "driver/bookkeeping.hpp"
#include "driver/fault.hpp"
#include "lifetime/block.hpp"
#include "lifetime/finalizer_scope.hpp"
#include "lifetime/memory_hooks.hpp"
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

struct RunsOnThread {
  int depth = 0;                  // How many runs are on the stack.
  std::uint32_t drain_epoch = 0;  // That of the resource that the innermost run is working on.
  Resource* overflow = nullptr;   // What was dropped past kMaxDepth.
};
constinit thread_local RunsOnThread t_runs;

// The work that a dead resource has to wait for on account of `use`, if any.
std::optional<Use> pending_work(Use use) noexcept {
  if (use.timeline->has_ended(use)) return std::nullopt;
  return use.is_open_ended() ? use.timeline->everything_queued() : use;
}

void wait_for_uses(const Uses& uses) {
  for (const Use use : uses) {
    if (const auto work = pending_work(use)) work->timeline->wait(work->number);
  }
}

// Pending work puts a release off just as well through a parked graph or child.
void wait_for_parked_holders(const Resource& resource) {
  Reaper& reaper = Reaper::get();
  if (resource.hold_count() == 1 || reaper.is_idle()) return;
  reaper.release_due();
  const Uses uses = reaper.uses_of_parked_holders(resource);
  wait_for_uses(uses);
  if (!uses.empty()) reaper.release_due();
}

}  // namespace

void Retirement::note_death(Resource& resource) noexcept {
  resource.drain_epoch_ = t_runs.depth > 0 ? t_runs.drain_epoch : Reaper::drain_epoch();
  resource.next_ = nullptr;
}

[[gnu::noinline]] void Retirement::retire(Resource& resource) noexcept {
  if (!may_release()) return;
  note_death(resource);
  if (called_by_driver()) {
    Reaper::get().defer(resource);
  } else if (t_runs.depth >= kMaxDepth) {
    resource.next_ = std::exchange(t_runs.overflow, &resource);
  } else {
    // What a sync() or the exit sets free has no later chance to find out that its work is over.
    const bool last_chance = Reaper::is_reaping_on_this_thread() || phase() == Phase::exiting;
    Retirement(&resource, {.effort = last_chance ? Effort::query : Effort::fence}).run();
  }
}

void Retirement::close(Hold<Resource> last, bool wait) {
  if (called_by_driver()) {
    if (wait) throw_cuda_unusable();
    return;
  }
  if (wait) {
    require_cuda_usable();
    wait_for_uses(last->uses());
    wait_for_parked_holders(*last);
    reveal_bookkeeping();
  }
  Resource& resource = *last.leak();
  if (!resource.subtract_hold()) return;
  note_death(resource);
  Retirement retirement(&resource, {.effort = Effort::query,
                                    .stall = wait ? Stall::always : Stall::if_idle,
                                    .reuse = false,
                                    .wait = wait,
                                    .raise = true});
  retirement.run();
  if (wait) reveal_bookkeeping();
  if (retirement.error_) std::rethrow_exception(retirement.error_);
}

void Retirement::evict(Resource* list, bool may_stall) noexcept {
  if (list != nullptr && called_by_driver()) {
    while (list != nullptr) Reaper::get().defer(*std::exchange(list, list->next_));
    return;
  }
  resume(list, {.stall = may_stall ? Stall::always : Stall::never, .reuse = false});
}

void Retirement::resume(Resource* list, Options options) noexcept {
  if (list != nullptr) Retirement(list, options).run();
}

void Retirement::run() noexcept {
  const CleanupScope cleanup;
  RunsOnThread& runs = t_runs;
  const std::uint32_t outer_epoch = runs.drain_epoch;
  const bool outermost = runs.depth++ == 0;
  const auto process_all = [&](Resource*& list) {
    while (list != nullptr && may_release()) {
      Resource& resource = *std::exchange(list, list->next_);
      runs.drain_epoch = resource.drain_epoch_;
      process(resource);
    }
  };
  do {
    process_all(todo_);
    if (user_code_ != nullptr) {
      const FinalizerScope scope;
      const UserCodeScope user_code;
      attached_ = true;
      interpreter().run_attached([&] { process_all(user_code_); });
      attached_ = false;
    }
    if (todo_ == nullptr && outermost && runs.overflow != nullptr) {
      // These were dropped, so a close() neither waits for them nor raises their failures.
      options_ = {.effort = options_.effort, .user_code = options_.user_code};
      todo_ = std::exchange(runs.overflow, nullptr);
    }
  } while (todo_ != nullptr && may_release());
  --runs.depth;
  runs.drain_epoch = outer_epoch;
}

void Retirement::process(Resource& resource) noexcept {
  if (is_paused()) [[unlikely]]
    return Reaper::get().defer(resource);
  if (resource.release_policy() == Release::view) return finish(resource);
  if (resource.wants_on_death_.load(std::memory_order_relaxed)) [[unlikely]] {
    resource.wants_on_death_.store(false, std::memory_order_relaxed);
    resource.on_death();
  }
  if (park_if_pending(resource) || set_user_code_aside(resource) || try_cache(resource)) return;
  if (!resource.can_release_here()) return Reaper::get().keep_for_other_thread(resource);
  while (const std::optional<Use> obstacle = try_release(resource)) {
    if (!wait_if_asked(*obstacle)) return Reaper::get().park(resource, *obstacle);
  }
  finish(resource);
}

bool Retirement::park_if_pending(Resource& resource) noexcept {
  const Block* block = resource.as_block();
  Timeline* const order = block != nullptr ? block->ordering_timeline() : nullptr;
  Uses pending;
  {
    // Nothing stamps the dead, but a report may be reading the uses.
    const std::lock_guard lock(resource.mutex_);
    for (Use& use : resource.uses_) {
      // A free in the stream's own order follows whatever is queued there, seen by us or not.
      if (use.timeline == order) use.reach = Reach::operation;
      if (use.reach == Reach::until_dropped && !use.timeline->has_ended(use))
        use = use.timeline->everything_queued();
      if (!use.timeline->has_ended(use)) pending.push_back(use);
    }
  }
  std::optional<Use> first;
  for (const Use use : pending) {
    // The loop goes on, so that each use is fenced now, and its fence covers as little later work as it can.
    const std::optional<Use> work = use.is_open_ended() ? await_idle(resource, use) : await_work(use, order);
    if (!first) first = work;
  }
  if (first) Reaper::get().park(resource, *first, order);
  return first.has_value();
}

std::optional<Use> Retirement::await_work(Use use, Timeline* order) noexcept {
  if (wait_if_asked(use) || (order != nullptr && order->is_ordered_after(use))) return std::nullopt;
  if (use.timeline->query_progress(use.number, options_.effort) == Progress::ended) return std::nullopt;
  return use;
}

std::optional<Use> Retirement::await_idle(Resource& resource, Use use) noexcept {
  Use remaining{use.timeline, 0};
  try {
    while (!use.timeline->synchronize_if_idle(use)) {
      const Use queued = use.timeline->everything_queued();
      if (!wait_if_asked(queued)) return queued;
    }
  } catch (...) {
    report_failure(resource);
    remaining = use.timeline->everything_queued();  // A fence is all that is left to go by.
  }
  {
    const std::lock_guard lock(resource.mutex_);
    *std::ranges::find(resource.uses_, use.timeline, &Use::timeline) = remaining;
  }
  return await_work(remaining, nullptr);
}

bool Retirement::set_user_code_aside(Resource& resource) noexcept {
  if (resource.release_policy() != Release::user_code || attached_) return false;
  if (options_.user_code) {
    resource.next_ = std::exchange(user_code_, &resource);
  } else {
    Reaper::get().defer(resource);
  }
  return true;
}

bool Retirement::try_cache(Resource& resource) noexcept {
  // With the context gone, a release has nothing left to wait for.
  if (resource.context() != nullptr && resource.context()->known_lost()) return false;
  const bool stalls = resource.release_policy() == Release::stalling;
  if (stalls ? may_stall() : !options_.reuse) return false;
  if (Block* block = resource.as_block(); block != nullptr && block->try_cache()) return true;
  if (stalls) MemoryHooks::get().put_off_release(resource);
  return stalls;
}

std::optional<Use> Retirement::try_release(Resource& resource) noexcept {
  const Release policy = resource.release_policy();
  ContextState* const context = resource.context();
  bool begun = false;
  try {
    std::optional<DriverScope> scope;
    const bool needs_scope = policy == Release::user_code ? context != nullptr : policy != Release::plain;
    if (!needs_scope || context == nullptr || context->alive()) {
      if (needs_scope) scope.emplace(context);
      begun = true;
      if (Block* block = resource.as_block()) return block->try_release();
      resource.release();
    }
  } catch (...) {
    report_failure(resource);
  }
  try {
    if (!begun) resource.release_without_context();
  } catch (...) {
    report_failure(resource);
  }
  return std::nullopt;
}

void Retirement::finish(Resource& resource) noexcept {
  resource.set_stage(LifeStage::released);
  ResourceRegistry::remove(resource);
  std::unique_lock lock(resource.mutex_);
  const auto parents = std::move(resource.kept_);
  lock.unlock();
  for (Resource* parent : parents) {
    if (parent == nullptr || !parent->subtract_hold()) continue;
    parent->drain_epoch_ = resource.drain_epoch_;
    parent->next_ = std::exchange(todo_, parent);
  }
  resource.unpin();
}

bool Retirement::may_stall() noexcept {
  if (options_.stall != Stall::if_idle && !options_.wait) return options_.stall == Stall::always;
  try {
    // The release itself would wait for the same work, but deaf to Ctrl-C.
    return Timeline::wait_for_all(options_.wait ? Clock::duration::max() : kIdleGrace);
  } catch (...) {
    stop_waiting();
    return false;
  }
}

bool Retirement::wait_if_asked(Use use) noexcept {
  try {
    return options_.wait && use.timeline->wait(use.number);
  } catch (...) {
    stop_waiting();
    return false;
  }
}

void Retirement::stop_waiting() noexcept {
  if (!error_) error_ = std::current_exception();
  options_.wait = false;
  options_.stall = Stall::never;
}

void Retirement::report_failure(const Resource& resource) noexcept {
  const bool raise = options_.raise && !error_;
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

}  // namespace tenure::detail
