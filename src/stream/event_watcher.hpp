#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>

#include "base/wait.hpp"
#include "tenure/event.hpp"

namespace tenure::detail {

// Lets one thread wait for any of many events. It polls them, because the driver skips host functions after a
// fault. An event is polled less often the longer it has been waited for.
class EventWatcher {
 public:
  using Key = std::uint64_t;

  // `key` must differ from those of the other events.
  void add(Key key, const Event& event);
  // Does nothing if the key is not known.
  void remove(Key key);
  // Blocks until an event is done or cannot be queried, removes it, and returns its key. It wakes for nothing
  // while there are no events. Only one thread may call it.
  Key wait();

 private:
  struct Watch {
    Event event;
    Clock::time_point since;
    Clock::time_point due;
  };

  std::mutex mutex_;
  std::condition_variable added_;
  std::map<Key, Watch> watches_;
  std::set<std::pair<Clock::time_point, Key>> schedule_;  // When each event is polled next.
};

}  // namespace tenure::detail
