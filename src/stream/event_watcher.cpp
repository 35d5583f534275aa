#include "stream/event_watcher.hpp"

#include <algorithm>

#include "base/interpreter.hpp"
#include "driver/calling_thread.hpp"
#include "tenure/error.hpp"

namespace tenure::detail {
namespace {

using namespace std::chrono_literals;

// The pause adds at most a thirty-second to a wait. Its upper limit grows with the number of events, so that
// polling takes a small share of one core however many there are.
Clock::duration pause_after(Clock::duration waited, std::size_t events) {
  const Clock::duration longest = std::max<Clock::duration>(1ms, 20us * static_cast<Clock::rep>(events));
  return std::clamp<Clock::duration>(waited / 32, 20us, longest);
}

// Takes the handle by value, so that the caller drops its copy under no lock.
bool is_over(Event event) {  // NOLINT(performance-unnecessary-value-param)
  if (phase() != Phase::running) return true;
  try {
    const CleanupScope cleanup;
    return event.is_done();
  } catch (const std::exception&) {
    return true;  // Whoever waits asks again, and gets the error.
  }
}

}  // namespace

void EventWatcher::add(Key key, const Event& event) {
  const auto now = Clock::now();
  const std::lock_guard lock(mutex_);
  watches_.emplace(key, Watch{event, now, now});
  schedule_.emplace(now, key);
  added_.notify_one();
}

void EventWatcher::remove(Key key) {
  if (phase() == Phase::forked) return;
  std::unique_lock lock(mutex_);
  const auto removed = watches_.extract(key);
  if (removed) schedule_.erase({removed.mapped().due, key});
  lock.unlock();
}

EventWatcher::Key EventWatcher::wait() {
  const GilRelease gil_release;
  std::unique_lock lock(mutex_);
  for (;;) {
    added_.wait(lock, [&] { return !schedule_.empty(); });
    const auto [due, key] = *schedule_.begin();
    if (due > Clock::now()) {
      added_.wait_until(lock, due);
      continue;
    }
    Event event = watches_.at(key).event;
    lock.unlock();
    if (is_over(std::move(event))) {
      remove(key);
      return key;
    }
    lock.lock();
    if (schedule_.erase({due, key}) == 0) continue;
    Watch& watch = watches_.at(key);
    const auto now = Clock::now();
    watch.due = now + pause_after(now - watch.since, watches_.size());
    schedule_.emplace(watch.due, key);
  }
}

}  // namespace tenure::detail
