#include "stream/batch_timer.hpp"

#include "base/warning.hpp"
#include "platform/thread.hpp"
#include "stream/batch.hpp"

namespace tenure::detail {
namespace {

using namespace std::chrono_literals;

// Work is issued at the second tick that sees it.
constexpr auto kTick = 400us;
// Waking the thread costs more than a launch, so it goes on ticking through short pauses.
constexpr int kIdleTicks = 25;
constexpr auto kForgetAfter = 1s;
// A stream that is stuck with a full queue must not hold up the exit.
constexpr auto kExitLimit = 1s;

}  // namespace

BatchTimer::BatchTimer() {
  stopped_.store(phase() != Phase::running);
  if (!is_stopped()) start_background_thread("tenure-batch", [this] { run(); }).detach();
  instance.store(this);
}

void BatchTimer::add(Timeline& timeline, Batch& batch) {
  const std::lock_guard lock(mutex_);
  batches_[&timeline] = {&batch};
}

void BatchTimer::remove(Timeline& timeline) noexcept {
  const std::lock_guard lock(mutex_);
  batches_.erase(&timeline);
}

void BatchTimer::note_held() noexcept {
  if (state_.exchange(State::has_news) != State::asleep) return;
  const std::lock_guard lock(mutex_);
  wake_.notify_all();
}

void BatchTimer::run() {
  const auto is_woken = [this] { return state_.load() != State::asleep || is_stopped(); };
  while (!is_stopped()) {
    std::unique_lock lock(mutex_);
    if (!wake_.wait_for(lock, kForgetAfter, is_woken)) {
      lock.unlock();
      forget_graphs(/*may_block=*/false);
      lock.lock();
      wake_.wait(lock, is_woken);
    }
    lock.unlock();
    tick_while_busy();
  }
  issue_all();
  const std::lock_guard lock(mutex_);
  thread_ended_ = true;
  wake_.notify_all();
}

void BatchTimer::tick_while_busy() {
  for (int idle = 0; !is_stopped(); std::this_thread::sleep_for(kTick)) {
    const bool has_news = state_.exchange(State::ticking) == State::has_news;
    idle = tick() || has_news ? 0 : idle + 1;
    // All streams share one budget, so a busy one must not keep the graphs of the others.
    if (const auto now = Clock::now(); now > next_sweep_) {
      next_sweep_ = now + kForgetAfter;
      for (Timeline* timeline : timelines()) with_batch(*timeline, false, &Batch::forget_graphs_if_unused);
    }
    State ticking = State::ticking;
    if (idle >= kIdleTicks && state_.compare_exchange_strong(ticking, State::asleep)) return;
  }
}

bool BatchTimer::has_batch(Timeline& timeline) {
  const std::lock_guard lock(mutex_);
  return batches_.contains(&timeline);
}

bool BatchTimer::tick() {
  bool any_held = false;
  std::vector<Timeline*> overdue;
  {
    const std::lock_guard lock(mutex_);
    for (auto& [timeline, entry] : batches_) {
      if (!timeline->has_held_work()) continue;
      any_held = true;
      if (timeline->issued() < std::exchange(entry.numbered_at_last_tick, timeline->numbered()))
        overdue.push_back(timeline);
    }
  }
  for (Timeline* timeline : overdue) try_issue(*timeline);
  return any_held;
}

std::vector<Timeline*> BatchTimer::timelines() {
  const std::lock_guard lock(mutex_);
  std::vector<Timeline*> all;
  all.reserve(batches_.size());
  for (const auto& [timeline, entry] : batches_) all.push_back(timeline);
  return all;
}

void BatchTimer::with_batch(Timeline& timeline, bool may_block, void (Batch::*action)() noexcept) noexcept {
  // The timer issues what a host callback cannot.
  if (!may_release() || called_by_driver()) return;
  // Only a thread that can wait for the end of a pause goes on.
  if (is_paused() && (!may_block || is_paused_by_this_thread())) return;
  const GilRelease gil_release;
  DeferredWarning warning;
  std::unique_lock submissions(timeline.submission_mutex, std::defer_lock);
  if (may_block) {
    submissions.lock();
  } else if (!submissions.try_lock()) {
    return;
  }
  std::unique_lock lock(mutex_);
  const auto entry = batches_.find(&timeline);
  if (entry == batches_.end()) return;
  Batch& batch = *entry->second.batch;
  lock.unlock();
  (batch.*action)();
  batch.report_to(warning);
}

void BatchTimer::try_issue(Timeline& timeline) noexcept { with_batch(timeline, false, &Batch::issue_all); }

void BatchTimer::issue(Timeline& timeline) noexcept {
  if (may_release() && (timeline.has_held_work() || has_batch(timeline)))
    with_batch(timeline, true, &Batch::issue_all);
}

void BatchTimer::issue_all() noexcept {
  if (!may_release()) return;
  for (Timeline* timeline : timelines()) {
    if (timeline->has_held_work()) issue(*timeline);
  }
}

void BatchTimer::forget_graphs(bool may_block) noexcept {
  if (!may_release()) return;
  for (Timeline* timeline : timelines()) with_batch(*timeline, may_block, &Batch::forget_graphs);
}

// The thread does the work, so that it can be left behind if the driver does not return.
void BatchTimer::stop() noexcept {
  const GilRelease gil_release;
  std::unique_lock lock(mutex_);
  if (stopped_.exchange(true)) return;
  wake_.notify_all();
  wake_.wait_for(lock, kExitLimit, [this] { return thread_ended_; });
}

}  // namespace tenure::detail
