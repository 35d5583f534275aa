// Stream capture, and the calls that it forbids. Each of those invalidates the capture as it fails.
#pragma once

#include <exception>

#include "driver/queue/stream.hpp"

namespace sim {

struct Event;

// Whether work on the stream goes into a graph. Fails where the capture is invalidated, and for a legacy
// stream that would have to follow a capturing one.
bool captures(const Stream& stream);
void capture_task(Stream& stream, TaskPtr task);
// For where the stream is capturing or the event was captured.
void capture_wait(Stream& stream, const Event& event);
// Lets the next captured kernel overlap with the kernels before it.
void make_frontier_programmatic(Stream& stream);
// For a stream that is being destroyed.
void leave_capture(Stream& stream);

// An operation that is refused spoils its stream's capture.
class InvalidateOnError {
 public:
  explicit InvalidateOnError(const Stream& stream) : stream_(stream) {}
  ~InvalidateOnError();

 private:
  const Stream& stream_;
  int exceptions_ = std::uncaught_exceptions();
};

void forbid_if_capturing(const Stream& stream);
// For the calls that a capture on any stream forbids, as far as its mode and this thread's say.
void forbid_unless_relaxed();
void forbid_with_captures_in(const Context& context);
[[noreturn]] void refuse_captured(const Event& event);

}  // namespace sim
