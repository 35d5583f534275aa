// The public calls of a Stream. For how streams are created, found and released, see stream_record.cpp.
#include "stream/stream.hpp"

#include "stream/event.hpp"
#include "stream/host_callback.hpp"
#include "stream/synchronize.hpp"

namespace tenure {

using namespace detail;

CUstream Stream::handle() const { return acquire<StreamImpl>(*this)->expose(); }

bool Stream::is_nonblocking() const {
  const auto stream = StreamImpl::resolve(*this);
  if (stream->nonblocking) return *stream->nonblocking;
  const DriverScope scope(stream->context());
  if (stream->timeline().is_capturing())
    throw Error("the driver cannot give the flags of a stream that is capturing; ask before or after");
  unsigned flags = 0;
  cu::StreamGetFlags(stream->queue().flushed(), &flags);
  return (flags & CU_STREAM_NON_BLOCKING) != 0;
}

int Stream::priority() const {
  const auto stream = StreamImpl::resolve(*this);
  const DriverScope scope(stream->context());
  int priority = 0;
  cu::StreamGetPriority(stream->queue().flushed(), &priority);
  return priority;
}

void Stream::sync() const {
  const auto stream = StreamImpl::resolve(*this);
  StreamQueue& queue = stream->queue();
  synchronize(*stream->context(), [&] {
    CUstream handle = queue.flushed();
    const std::uint64_t number = queue.timeline.issued();
    wait_for_stream(handle, queue.take_needs_driver_sync(), pause_in(*stream->context()));
    queue.timeline.mark_ended(number);
  });
}

Event Stream::record(const EventOptions& options) const {
  const auto stream = StreamImpl::resolve(*this);
  ContextState& context = *stream->context();
  require_cuda_usable();
  auto event =
      options == EventOptions{} ? EventImpl::take_spare(context) : EventImpl::create(context, options);
  event->record_on(*stream);
  return to_handle<Event>(std::move(event));
}

void Stream::record(const Event& event) const {
  const auto stream = StreamImpl::resolve(*this);
  const auto record = acquire<EventImpl>(event);
  if (!record->context()->alive()) record->context()->throw_lost();
  record->record_on(*stream);
}

void Stream::wait(const Event& event) const {
  const auto record = acquire<EventImpl>(event);
  if (!record->context()->alive()) record->context()->throw_lost();
  const auto stream = StreamImpl::resolve(*this);
  StreamQueue& queue = stream->queue();
  if (record->is_shared()) {
    queue.submit({op::JoiningWait{record->handle}});
    return;
  }
  const GilRelease gil_release;
  Receipt receipt{};
  const auto mark = record->mark_during([&] { receipt = queue.submit({op::Wait{record->handle}}); });
  if (receipt.outcome == Receipt::Outcome::issued && mark.timeline != nullptr)
    queue.timeline.note_wait(receipt.number, {mark.timeline, mark.number});
}

void Stream::wait(const Stream& other) const { wait(other.record()); }

void Stream::callback(HostFunction function) const {
  const auto callback = make<HostCallback>(std::move(function));
  Resource* const use = callback.get();
  submit(*this, {op::HostCall{&HostCallback::run, callback.get()}, {&use, 1}});
}

bool Stream::operator==(const Stream& other) const {
  const auto& left = peek<StreamImpl>(*this);
  const auto& right = peek<StreamImpl>(other);
  if (left.is_closed() || right.is_closed()) return &left == &right;
  return left.id() == right.id() &&
         (left.context() == right.context() || left.context() == nullptr || right.context() == nullptr);
}

}  // namespace tenure
