#include "interop/export.hpp"

#include "stream/stream.hpp"

namespace tenure::detail {
namespace {

using Progress = Timeline::Progress;

Progress wait_for(StreamImpl& consumer, Use work) {
  Progress progress = Progress::ended;
  consumer.queue().submit({op::WaitForWork{work, &progress}});
  return progress;
}

// Returns true if any of the work is pending.
bool order_after(const Uses& uses, StreamImpl& consumer) {
  bool pending = false;
  for (const Use use : uses) {
    Timeline& source = *use.timeline;
    if (source.has_ended(use)) continue;
    if (&source == &consumer.timeline()) {
      pending |= !source.has_ended(use.number);
      continue;
    }
    Progress progress = Progress::capturing;
    if (use.is_open_ended()) progress = wait_for(consumer, source.everything_queued());
    if (progress == Progress::capturing) progress = wait_for(consumer, use);
    if (progress == Progress::capturing && !use.is_open_ended()) {
      throw Error(
          "cannot export memory whose last work is on a stream that another library is capturing now; "
          "synchronize that stream before the capture");
    }
    pending |= progress == Progress::pending;
  }
  return pending;
}

}  // namespace

Hold<StreamImpl> named_stream(CUstream handle, int device) {
  const DriverScope scope(device >= 0 ? &ContextState::on_device(device) : &ContextState::any());
  return StreamImpl::find(handle);
}

bool hand_over(const Buffer& memory, StreamImpl& consumer) {
  const auto buffer = acquire<BufferImpl>(memory);
  Timeline& timeline = consumer.timeline();
  bool pending = false;
  {
    const DriverScope scope(consumer.context());
    if (!timeline.is_capturing()) {
      pending = order_after(buffer->whole().uses(), consumer);
    } else if (consumer.has_handle(CU_STREAM_LEGACY)) {
      // It is in no capture itself, but any call on it would break that of a blocking stream.
      buffer->whole().stamp({&timeline, timeline.everything_queued().number, Reach::until_dropped});
      return false;
    }
  }
  record_unseen_use(consumer, *buffer);
  return pending;
}

}  // namespace tenure::detail
