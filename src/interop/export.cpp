#include "interop/export.hpp"

#include "stream/submission.hpp"
#include "tenure/device.hpp"

namespace tenure::detail {
namespace {

using Progress = Timeline::Progress;

bool order_after(const Uses& uses, StreamImpl& consumer) {
  bool pending = false;
  for (const Use use : uses) {
    Timeline& source = *use.timeline;
    if (source.has_ended(use)) continue;
    if (&source == consumer.timeline) {
      pending |= !source.has_ended(use.count);
      continue;
    }
    Progress progress = Progress::capturing;
    if (use.open_ended) progress = source.hold_back(consumer.handle, source.submitted() + 1);
    if (progress == Progress::capturing) progress = source.hold_back(consumer.handle, use.count);
    if (progress == Progress::capturing && !use.open_ended) {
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
  const DriverScope scope(&ContextState::on_device(device >= 0 ? device : Device().device_id()));
  return StreamImpl::find(handle);
}

bool hand_over(const Buffer& memory, StreamImpl& consumer) {
  const auto buffer = acquire<BufferImpl>(memory);
  Timeline& timeline = *consumer.timeline;
  bool pending = false;
  {
    const DriverScope scope(consumer.home);
    if (!timeline.is_capturing()) {
      pending = order_after(buffer->whole().uses(), consumer);
    } else if (consumer.handle == CU_STREAM_LEGACY) {
      // It is in no capture itself, but any call on it would break that of a blocking stream.
      buffer->whole().stamp({&timeline, timeline.submitted() + 1, true});
      return false;
    }
  }
  Submission(consumer).use_from_now_on(*buffer);
  return pending;
}

}  // namespace tenure::detail
