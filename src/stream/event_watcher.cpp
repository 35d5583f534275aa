#include "stream/event_watcher.hpp"

#include <algorithm>

#include "base/interpreter.hpp"
#include "driver/calling_thread.hpp"
#include "stream/event.hpp"

namespace tenure::detail {
namespace {

using namespace std::chrono_literals;

// How long the first event that is done may wait for others to be handed over with it.
constexpr auto kLongestGathering = 500us;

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
  const auto record = acquire<EventImpl>(event);
  const GilRelease gil_release;
  const EventImpl::Mark mark = record->mark_during([] {});
  const Position position{mark.timeline, mark.number, key};
  const auto now = Clock::now();
  const std::lock_guard lock(mutex_);
  Watch& watch = watches_.emplace(key, Watch{event, position, now, now}).first->second;
  positions_.insert(position);
  reschedule(key, watch, next_poll(watch));
}

void EventWatcher::remove(Key key) {
  if (phase() == Phase::forked) return;
  std::unique_lock lock(mutex_);
  const auto removed = watches_.extract(key);
  if (!removed) return;
  const Position& position = removed.mapped().position;
  schedule_.erase({removed.mapped().due, key});
  positions_.erase(position);
  const auto next = positions_.upper_bound(position);
  if (next != positions_.end() && std::get<0>(*next) == std::get<0>(position) && !is_behind_another(*next))
    reschedule(std::get<2>(*next), watches_.at(std::get<2>(*next)), Clock::now());
  lock.unlock();
}

std::vector<EventWatcher::Key> EventWatcher::wait() {
  const GilRelease gil_release;
  std::vector<Key> over;
  Clock::time_point deadline = Clock::time_point::max();
  std::unique_lock lock(mutex_);
  for (;;) {
    const auto now = Clock::now();
    const bool is_due = !schedule_.empty() && schedule_.begin()->first <= now;
    if (!over.empty() && (!is_due || now > deadline)) return over;
    if (schedule_.empty()) {
      changed_.wait(lock);
      continue;
    }
    const auto [due, key] = *schedule_.begin();
    if (!is_due) {
      changed_.wait_until(lock, due);
      continue;
    }
    Watch& watch = watches_.at(key);
    reschedule(key, watch, next_poll(watch));
    Event event = watch.event;
    lock.unlock();
    if (is_over(std::move(event))) {
      remove(key);
      over.push_back(key);
      deadline = std::min(deadline, now + kLongestGathering);
    }
    lock.lock();
  }
}

bool EventWatcher::is_behind_another(const Position& position) const {
  const Timeline* timeline = std::get<0>(position);
  return timeline != nullptr && *positions_.lower_bound({timeline, 0, 0}) != position;
}

void EventWatcher::reschedule(Key key, Watch& watch, Clock::time_point due) {
  schedule_.erase({watch.due, key});
  watch.due = due;
  const auto entry = schedule_.emplace(due, key).first;
  if (entry == schedule_.begin()) changed_.notify_one();
}

// The pause adds at most a thirty-second to a wait. The longest pause grows with the number of events, so
// that those which have waited long, or are behind another, take a small share of one core.
Clock::time_point EventWatcher::next_poll(const Watch& watch) const {
  const auto now = Clock::now();
  const auto longest = std::max<Clock::duration>(1ms, 20us * static_cast<Clock::rep>(watches_.size()));
  if (is_behind_another(watch.position)) return now + longest;
  return now + std::clamp<Clock::duration>((now - watch.since) / 32, 20us, longest);
}

}  // namespace tenure::detail
