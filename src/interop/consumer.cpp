#include "interop/consumer.hpp"

#include <array>

#include "base/warning.hpp"
#include "interop/export_record.hpp"
#include "interop/proxy_stream.hpp"
#include "lifetime/context_owner.hpp"
#include "lifetime/user_object.hpp"

namespace tenure::detail {
namespace {

bool is_default(CUstream handle) { return handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD; }

bool is_in_capture(const StreamImpl& stream) {
  const DriverScope scope(stream.context());
  return stream.timeline().is_capturing();
}

// Any failure is left for the ordinary wait to report.
bool is_idle(CUstream stream, int device) {
  // The driver knows nothing of what a batch of ours is holding back there.
  if (!is_default(stream) && named_stream(stream, device)->timeline().has_held_work()) return false;
  const DriverScope scope(&ContextState::on_device(device));
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return cu::StreamIsCapturing.attempt(stream, &status) == CUDA_SUCCESS &&
         status == CU_STREAM_CAPTURE_STATUS_NONE && cu::StreamQuery.attempt(stream) == CUDA_SUCCESS;
}

// Does what Stream::wait() does, without making an Event. If `source` is capturing, it orders nothing and
// returns false, since the wait would draw `waiter` into the capture.
bool make_wait(StreamImpl& waiter, StreamImpl& source) {
  ContextState& context = *source.context();
  const GilRelease gil_release;
  CUevent event = context.spare_event();
  if (event == nullptr) {
    const DriverScope scope(&context);
    event = context.take_event();
  }
  const auto give_back = [&] {
    if (context.offer_event(event)) return;
    const DriverScope scope(&context);
    context.return_event(event);
  };
  bool is_captured = false;
  try {
    is_captured = source.queue().submit({op::Record{event}}).outcome == Receipt::Outcome::captured;
    if (!is_captured) waiter.queue().submit({op::Wait{event}});
  } catch (...) {
    give_back();
    throw;
  }
  give_back();
  return !is_captured;
}

}  // namespace

StreamImpl& ArrayConsumer::target() {
  if (!target_) target_ = StreamImpl::resolve(*stream_);
  return *target_;
}

ContextState* ArrayConsumer::context() { return has_stream() ? target().context() : ContextState::current(); }

std::optional<int> ArrayConsumer::device() {
  const ContextState* known = context();
  return known != nullptr ? std::optional(known->device()) : std::nullopt;
}

bool ArrayConsumer::can_reach(const StridedView& view) {
  // The type stays zero for pageable memory, which only some systems let kernels reach.
  unsigned type = 0;
  CUdeviceptr mapped = 0;
  unsigned long long access = 0;
  std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                   CU_POINTER_ATTRIBUTE_ACCESS_FLAGS};
  std::array<void*, 3> values{&type, &mapped, &access};
  const bool on_device = view.residence().kind == Residence::Kind::device;
  const CUdeviceptr address = peek<BufferImpl>(view.buffer()).address + view.layout().offset;
  ContextState* const known = context();
  const DriverScope scope(known != nullptr ? known : &ContextState::any());
  cu::PointerGetAttributes(on_device ? 3 : 2, names.data(), values.data(), address);
  return type != 0 && mapped == address && (!on_device || access != CU_MEM_ACCESS_FLAGS_PROT_NONE);
}

bool ArrayConsumer::may_borrow(CUstream producer) {
  if (!target().has_handle(producer) || is_capturing()) return false;
  issue_at_once();
  return true;
}

void ArrayConsumer::wait_for(CUstream producer, int device) {
  const GilRelease gil_release;
  const auto source = named_stream(producer, device);
  if (source->id() == target().id() && source->context() == target().context()) return;
  const bool is_legacy = source->has_handle(CU_STREAM_LEGACY);
  // A capture can wait for nothing outside it.
  if (is_capturing() && (is_legacy || !is_in_capture(*source))) return;
  if (is_legacy && is_in_capture(*source)) {
    throw Error(
        "cannot wait for an array's producer on the legacy default stream while a blocking stream is "
        "capturing");
  }
  if (is_capturing() || !make_wait(target(), *source)) stream_->wait(alias_of(*source));
}

std::optional<CUstream> ArrayConsumer::handle_for_producer() {
  CUstream handle = target().expose();
  return is_in_capture(target()) ? std::nullopt : std::optional(handle);
}

bool ArrayConsumer::is_capturing() {
  if (is_capturing_) return *is_capturing_;
  require_cuda_usable();
  const StreamImpl& stream = target();
  const Timeline& timeline = stream.timeline();
  if (timeline.may_be_capturing() && !stream.context()->alive()) stream.context()->throw_lost();
  // The handle of a default stream means that of the current context.
  const bool needs_scope = (stream.has_handle(CU_STREAM_LEGACY) || stream.has_handle(CU_STREAM_PER_THREAD)) &&
                           ContextState::current() != stream.context();
  return is_capturing_.emplace(needs_scope ? is_in_capture(stream) : timeline.is_capturing());
}

std::optional<std::uint64_t> ArrayConsumer::foreign_capture_id() {
  if (!is_capturing()) return std::nullopt;
  CUstream handle = target().queue().flushed();
  Hold<Resource> capture;
  const DriverScope scope(target().context());
  Capture::of(handle, capture);
  if (dynamic_cast<const UserObjectHold*>(capture.get()) == nullptr) return std::nullopt;
  CUstreamCaptureStatus status{};
  cuuint64_t id = 0;
  cu::StreamGetCaptureInfo(handle, &status, &id, nullptr, nullptr, nullptr, nullptr);
  return id;
}

bool ArrayConsumer::is_on(CUstream producer, int device) {
  return target().has_handle(producer) &&
         (!is_default(producer) || target().context() == &ContextState::on_device(device));
}

void ArrayConsumer::follow(CUstream producer, int device) {
  if (producer == followed_ && device == followed_device_) return;
  // To wait for an idle stream costs less than to ask whether it is idle, unless the wait cuts a batch short.
  if (!is_on(producer, device) && !(target().timeline().has_held_work() && is_idle(producer, device)))
    wait_for(producer, device);
  followed_ = producer;
  followed_device_ = device;
}

bool ArrayConsumer::hold_again(const void* object) {
  Hold<Resource> array = find_held_array(object);
  if (!array) return false;
  add(std::move(array));
  return true;
}

void ArrayConsumer::hold(ArrayOwner owner) { add(hold_array(std::move(owner), held_bytes_)); }

void ArrayConsumer::add(Hold<Resource> array) {
  target();
  held_.push_back(array.get());
  held_bytes_ += held_bytes(*array.leak());
}

CUstream ArrayConsumer::lasting_stream(bool is_producers) {
  StreamImpl& stream = target();
  if (is_producers && stream.origin == StreamImpl::Origin::created &&
      owning_resource(*stream.context()) == nullptr) {
    stream.keeps_handle_for_good.store(true);
    return stream.expose();
  }
  StreamImpl& proxy = proxy_of(stream);
  // An allocator reuses no memory within a capture that another stream is said to use, so no wait is needed.
  if (!is_capturing()) proxy_ = &proxy;
  return proxy.expose();
}

void ArrayConsumer::finish() noexcept {
  try {
    Timeline& timeline = target_->timeline();
    if (target_->has_handle(CU_STREAM_PER_THREAD) && !held_.empty()) {
      // The operation has resolved this stream anew, and may have been given another record and timeline.
      target_->queue().submit({op::Nothing{}, {held_.data(), held_.size()}});
    } else {
      for (Resource* array : held_) array->stamp({&timeline, timeline.numbered()});
    }
    if (issues_at_once_) (void)target_->queue().flushed();
    if (proxy_ != nullptr) make_wait(*proxy_, *target_);
  } catch (...) {
    // Where the operation itself has failed, its exception says why.
    if (std::uncaught_exceptions() == 0)
      warn("keeping another library's array for the work", std::current_exception());
  }
  if (!held_.empty()) note_operation_bytes(held_bytes_);
  for (Resource* array : held_) array->drop_hold();
}

}  // namespace tenure::detail
