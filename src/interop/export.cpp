#include "interop/export.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "driver/bookkeeping.hpp"
#include "interop/export_record.hpp"
#include "lifetime/indirect_uses.hpp"
#include "stream/stream.hpp"

namespace tenure::detail {
namespace {

using Progress = Timeline::Progress;

Progress wait_for(StreamImpl& consumer, Use work) {
  Progress progress = Progress::ended;
  consumer.queue().submit({op::WaitForWork{work, &progress}});
  return progress;
}

}  // namespace

bool order_after(const Uses& uses, StreamImpl& consumer, const char* verb) {
  bool pending = false;
  for (const Use use : uses) {
    Timeline& source = *use.timeline;
    if (source.has_ended(use)) continue;
    if (&source == &consumer.timeline()) {
      (void)consumer.queue().flushed();
      pending |= !source.has_ended(use.number);
      continue;
    }
    Progress progress = Progress::capturing;
    if (use.is_open_ended()) progress = wait_for(consumer, source.everything_queued());
    if (progress == Progress::capturing) progress = wait_for(consumer, use);
    if (progress == Progress::capturing && !use.is_open_ended()) {
      throw Error(cat("cannot ", verb,
                      " memory whose last work is on a stream that another library is capturing now; "
                      "synchronize that stream before the capture"));
    }
    pending |= progress == Progress::pending;
  }
  return pending;
}

Hold<StreamImpl> named_stream(CUstream handle, int device) {
  const DriverScope scope(device >= 0 ? &ContextState::on_device(device) : &ContextState::any());
  return StreamImpl::find(handle);
}

Stream alias_of_named_stream(CUstream handle, int device) { return alias_of(*named_stream(handle, device)); }

bool is_context_lost(const Stream& stream) { return !peek<StreamImpl>(stream).context()->recently_alive(); }

bool is_bare_stream(CUstream handle, int device) {
  return named_stream(handle, device)->origin == StreamImpl::Origin::bare;
}

Handle make_export(const Buffer& memory, const char* protocol) {
  return to_handle<Handle>(make<Export>(*acquire<BufferImpl>(memory), protocol));
}

bool hand_over(const Buffer& memory, StreamImpl& consumer) {
  const auto buffer = acquire<BufferImpl>(memory);
  Timeline& timeline = consumer.timeline();
  Uses uses = buffer->whole().uses();
  // A tensor map's bytes have the address, so its work may be among the buffer's own uses too.
  for (const Use use : IndirectUses::of(buffer->whole())) {
    const auto covers = [&](Use own) {
      return own.timeline == use.timeline && own.number >= use.number && own.reach >= use.reach;
    };
    if (std::ranges::none_of(uses, covers)) uses.push_back(use);
  }
  bool pending = false;
  {
    const DriverScope scope(consumer.context());
    if (!timeline.is_capturing()) {
      pending = order_after(uses, consumer);
      reveal_bookkeeping();
    } else if (consumer.has_handle(CU_STREAM_LEGACY)) {
      // The legacy stream is in no capture itself, but any call on it would break a blocking stream's
      // capture.
      buffer->whole().stamp({&timeline, timeline.everything_queued().number, Reach::until_dropped});
      return false;
    }
  }
  record_unseen_use(consumer, *buffer);
  return pending;
}

bool hand_over(const Buffer& memory, const Stream& consumer) {
  return hand_over(memory, *StreamImpl::resolve(consumer));
}

void expect_host_copies(const Buffer& memory) {
  expose_address(*acquire<BufferImpl>(memory), Exposure::on_host);
}

void watch_for_host_copies(CUstream handle) {
  CUcontext context = nullptr;
  cu::StreamGetCtx(handle, &context);
  StreamImpl::foreign(StreamImpl::Origin::borrowed, ContextState::of(context), handle, Visibility::permanent)
      .leak()
      ->timeline()
      .set_presumption(Timeline::Presumption::host_memory);
}

bool hand_over_to_legacy_stream(const Buffer& memory, int device) {
  return hand_over(memory, *named_stream(CU_STREAM_LEGACY, device));
}

}  // namespace tenure::detail
