#pragma once

#include <cstdint>

#include "base/small_vector.hpp"

namespace tenure::detail {

class Timeline;

// How much of a stream's work a use stands for. Each value includes those before it.
enum class Reach : std::uint8_t {
  operation,      // The work up to the use's number.
  until_dropped,  // Also all that anyone has queued on the stream by the time that the resource dies.
  until_idle,     // Also later work: the stream has to fall idle, and the driver has to see it so.
};

// The last work on one timeline that uses a resource. Stamping a resource gives it one of these.
struct Use {
  Use(Timeline* timeline, std::uint64_t number, Reach reach = Reach::operation) noexcept
      : timeline(timeline), number(number), reach(reach) {}
  bool is_open_ended() const noexcept { return reach != Reach::operation; }

  Timeline* timeline;
  std::uint64_t number : 62;
  Reach reach : 2;
};
using Uses = SmallVector<Use, 2>;

}  // namespace tenure::detail
