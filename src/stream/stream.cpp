#include "stream/stream.hpp"

#include "device/context.hpp"
#include "stream/event.hpp"
#include "stream/host_callback.hpp"
#include "stream/submission.hpp"
#include "stream/synchronize.hpp"
#include "tenure/device.hpp"

namespace tenure {

using namespace detail;

CUstream Stream::handle() const {
  const auto stream = acquire<StreamImpl>(*this);
  if (stream->timeline != nullptr) stream->timeline->expose();
  return stream->handle;
}

Context Stream::context() const { return to_context(*StreamImpl::resolve(*this)->home); }
Device Stream::device() const { return Device(StreamImpl::resolve(*this)->home->device()); }
bool Stream::is_nonblocking() const {
  const auto stream = StreamImpl::resolve(*this);
  if (stream->nonblocking) return *stream->nonblocking;
  const DriverScope scope(stream->home);
  if (stream->timeline->is_capturing())
    throw Error("the driver cannot give the flags of a stream that is capturing; ask before or after");
  unsigned flags = 0;
  cu::StreamGetFlags(stream->handle, &flags);
  return (flags & CU_STREAM_NON_BLOCKING) != 0;
}

int Stream::priority() const {
  const auto stream = StreamImpl::resolve(*this);
  const DriverScope scope(stream->home);
  int priority = 0;
  cu::StreamGetPriority(stream->handle, &priority);
  return priority;
}

void Stream::sync() const {
  const auto stream = StreamImpl::resolve(*this);
  synchronize(*stream->home, [&](bool interruptible) {
    Timeline& timeline = *stream->timeline;
    const std::uint64_t count = timeline.submitted();
    wait_in_driver(interruptible, cu::StreamQuery, cu::StreamSynchronize, stream->handle,
                   timeline.take_chores());
    timeline.advance(count);
  });
}

[[gnu::hot]] Event Stream::record(const EventOptions& options) const {
  return EventImpl::recorded_on(*this, options);
}

void Stream::record(const Event& event) const {
  const auto stream = StreamImpl::resolve(*this);
  const auto record = acquire<EventImpl>(event);
  if (!record->context()->alive()) record->context()->throw_lost();
  const DriverScope scope(stream->home);
  record->record_on(*stream);
}

void Stream::wait(const Event& event) const {
  const auto record = acquire<EventImpl>(event);
  if (!record->context()->alive()) record->context()->throw_lost();
  const auto stream = StreamImpl::resolve(*this);
  const DriverScope scope(stream->home);
  // A captured event draws this stream into the capture, and no fence can be recorded in there.
  const bool captured = record->may_be_captured();
  std::uint64_t count = 0;
  const auto mark = record->mark_during([&] {
    const auto wait = [&] { cu::StreamWaitEvent(stream->handle, record->handle, CU_EVENT_WAIT_DEFAULT); };
    if (captured) return stream->timeline->join_capture(wait);
    Submission submission(*stream);
    wait();
    stream->timeline->add_chores();
    if (!submission.is_captured()) count = submission.count();
  });
  if (count > 0 && mark.timeline != nullptr) stream->timeline->follow(count, *mark.timeline, mark.count);
}

void Stream::wait(const Stream& other) const { wait(other.record()); }

void Stream::callback(HostFunction function) const {
  const auto callback = make<HostCallback>(std::move(function));
  Submission submission(*this);
  submission.use(*callback);
  cu::LaunchHostFunc(submission.stream(), &HostCallback::run, callback.get());
  submission.commit();
}

bool Stream::operator==(const Stream& other) const {
  const auto& left = peek<StreamImpl>(*this);
  const auto& right = peek<StreamImpl>(other);
  if (left.is_closed() || right.is_closed()) return &left == &right;
  return left.handle == right.handle &&
         (left.home == right.home || left.home == nullptr || right.home == nullptr);
}

}  // namespace tenure
