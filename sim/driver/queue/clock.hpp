// Happens-before. One operation precedes another if the other's clock covers it, or if the host had seen it
// end before submitting the other. What has merely ended, unseen, precedes nothing: that would be luck.
#pragma once

#include <limits>
#include <map>

#include "driver/base/api.hpp"

namespace sim {

class Stream;

// A stream's operations, counted from 1. observed <= completed <= submitted.
struct Timeline {
  std::uint64_t id = 0;
  int device = 0;
  std::string name;
  std::uint64_t submitted = 0;
  std::uint64_t completed = 0;
  std::uint64_t observed = 0;
  // With the race checks on, what a runtime's own bookkeeping has seen end. That allows a free, but the
  // program knows nothing of it, so it orders no accesses.
  std::uint64_t glimpsed = 0;
  // With the race checks on, each value that `observed` took and the sequence at which it did.
  std::vector<std::pair<std::uint64_t, std::uint64_t>> observations;
  bool closed = false;
  std::multimap<std::uint64_t, std::shared_ptr<Stream>> blocked;           // By the tick that each awaits.
  std::uint64_t wake_host_at = std::numeric_limits<std::uint64_t>::max();  // The first that a thread awaits.
};

// One operation. The default is before all of them.
struct Stamp {
  bool completed() const { return !timeline || tick <= timeline->completed; }
  bool observed() const { return !timeline || tick <= timeline->observed; }
  bool glimpsed() const { return observed() || tick <= timeline->glimpsed; }
  // Whether the host had seen it end when it submitted a task that is still pending. Needs the race checks.
  bool observed_before(std::uint64_t sequence) const;
  // Whether a list of `length` stamps can drop this one. To keep lists short, a long one counts the finished
  // work of destroyed streams as observed.
  bool forgettable(std::size_t length) const;

  std::shared_ptr<Timeline> timeline;
  std::uint64_t tick = 0;
};

// An operation and all that precedes it, less some of what the host has observed. Cheap to copy.
class Clock {
 public:
  bool covers(const Stamp& stamp) const;
  void merge(const Clock& other);
  // Notes that the host has seen all of it end.
  void observe() const;

  Stamp own;

 private:
  std::shared_ptr<const std::vector<Stamp>> others_;  // Sorted by timeline id.
};

}  // namespace sim
