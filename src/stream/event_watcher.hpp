#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <tuple>
#include <vector>

#include "base/wait.hpp"
#include "tenure/event.hpp"

namespace tenure::detail {

class Timeline;

// Lets one thread wait for any of many events. It polls them, because the driver skips host functions after a
// fault. An event is polled less often the longer it has been waited for. The events of one stream end in
// order, so all but the first are polled only rarely, in case they have been closed or recorded again.
class EventWatcher {
 public:
  using Key = std::uint64_t;

  // `key` must differ from those of the other events.
  void add(Key key, const Event& event);
  // Does nothing if the key is not known.
  void remove(Key key);
  // Blocks until some events are done or cannot be queried, removes them, and returns their keys. It wakes
  // for nothing while there are no events.
  std::vector<Key> wait();

 private:
  // An event's timeline, which is null if it is not known, and its order there.
  using Position = std::tuple<const Timeline*, std::uint64_t, Key>;
  struct Watch {
    Event event;
    Position position;
    Clock::time_point since;
    Clock::time_point due;
  };

  // These three need the mutex.
  bool is_behind_another(const Position& position) const;
  void reschedule(Key key, Watch& watch, Clock::time_point due);
  Clock::time_point next_poll(const Watch& watch) const;

  std::mutex mutex_;  // No event is queried or dropped under it.
  std::condition_variable changed_;
  std::map<Key, Watch> watches_;
  std::set<Position> positions_;
  std::set<std::pair<Clock::time_point, Key>> schedule_;  // When each event is polled next.
};

}  // namespace tenure::detail
