#include "stream/event.hpp"

#include "device/context.hpp"
#include "stream/synchronize.hpp"
#include "tenure/device.hpp"

namespace tenure {
namespace detail {

Hold<EventImpl> EventImpl::create(ContextState& context, const EventOptions& options) {
  if (options.ipc_enabled && options.timing_enabled) {
    throw ArgumentError("an event that is shared between processes cannot have timing enabled");
  }
  auto event = make<EventImpl>(context, options);
  const DriverScope scope(&context);
  cu::EventCreate(&event->handle, (options.timing_enabled ? 0 : CU_EVENT_DISABLE_TIMING) |
                                      (options.blocking_sync ? CU_EVENT_BLOCKING_SYNC : 0) |
                                      (options.ipc_enabled ? CU_EVENT_INTERPROCESS : 0));
  return event;
}

Hold<EventImpl> EventImpl::take_spare(ContextState& context, unsigned traits) {
  auto event = make<EventImpl>(context, EventOptions{}, traits);
  event->handle = context.spare_event();
  if (event->handle == nullptr) {
    const DriverScope scope(&context);
    event->handle = context.take_event();
  }
  return event;
}

// Not in a context of our own making, which a dropped event must not keep.
[[gnu::noinline]] Event EventImpl::make_recyclable(StreamImpl& stream) {
  auto event = take_spare(*stream.home, kRecycles);
  if (stream.home->keeper.load() == nullptr) event->slot_ = stream.timeline->events().reserve();
  return to_handle<Event>(std::move(event));
}

// Nobody else can reach the event yet. The driver takes the context from the stream.
inline bool EventImpl::record_new_on_private(StreamImpl& stream, Event& event) {
  Timeline& timeline = *stream.timeline;
  ContextState& context = *stream.home;
  require_cuda_usable();
  if (!context.recently_alive()) [[unlikely]]
    return false;
  const GilRelease gil_release;
  const auto pause = timeline.try_pause(stream);
  if (!pause.owns_lock()) [[unlikely]]
    return false;
  if (Resource* dropped = timeline.events().take(&context)) [[likely]] {
    Access::revive(event, *dropped);
  } else {
    event = make_recyclable(stream);
  }
  auto& record = peek<EventImpl>(event);
  record.mark_ = {&timeline, timeline.submitted(), 1};
  const CUresult code = cu::EventRecord.attempt(record.handle, stream.handle);
  // Another thread has read the stream's handle just now, and may have begun a capture.
  if (timeline.is_exposed()) [[unlikely]]
    record.share();
  if (code == CUDA_SUCCESS) [[likely]]
    return true;
  if (!context.may_have_to_be_current(code)) cu::EventRecord.check(code);
  return false;
}

[[gnu::noinline]] Event EventImpl::recorded_on_any(const Stream& stream, const EventOptions& options) {
  const auto resolved = StreamImpl::resolve(stream);
  ContextState& context = *resolved->home;
  require_cuda_usable();
  auto event = options == EventOptions{} ? take_spare(context) : create(context, options);
  const DriverScope scope(&context);
  event->record_on(*resolved);
  return to_handle<Event>(std::move(event));
}

[[gnu::hot, gnu::flatten]] Event EventImpl::recorded_on(const Stream& stream, const EventOptions& options) {
  auto& given = peek<StreamImpl>(stream);
  Event event;
  if (options != EventOptions{} || !given.is_private() || !record_new_on_private(given, event)) [[unlikely]] {
    event = recorded_on_any(stream, options);
  }
  return event;
}

void EventImpl::record_on(StreamImpl& stream) {
  const std::lock_guard lock(mutex_);
  const std::uint64_t count = stream.timeline->submitted();
  cu::EventRecord(handle, stream.handle);
  mark_ = {stream.timeline, count, mark_.version + 1};
  if (stream.timeline->is_capturing()) share();
}

EventImpl::Mark EventImpl::mark_during(FunctionRef<void()> use) {
  std::unique_lock lock(mutex_);
  const Mark before = mark_;
  lock.unlock();
  use();
  lock.lock();
  return mark_.version == before.version && !shared_.load() ? before : Mark{};
}

void EventImpl::leave_slot() noexcept {
  if (slot_ != nullptr) std::exchange(slot_, nullptr)->vacate();
}

void EventImpl::release() {
  leave_slot();
  if (handle != nullptr) cu::EventDestroy(handle);
}

bool EventImpl::release_quickly() noexcept {
  leave_slot();
  return handle != nullptr && options == EventOptions{} && !shared_.load() && context()->offer_event(handle);
}

[[gnu::hot]] bool EventImpl::recycle() noexcept {
  if (slot_ == nullptr || shared_.load()) return false;
  slot_->put(*this);
  return true;
}

}  // namespace detail

using namespace detail;

namespace {

void advance_to(const EventImpl::Mark& mark) {
  if (mark.timeline != nullptr) mark.timeline->advance(mark.count);
}

}  // namespace

CUevent Event::handle() const {
  const auto event = acquire<EventImpl>(*this);
  event->share();
  return event->handle;
}

Context Event::context() const { return to_context(*acquire<EventImpl>(*this)->context()); }
Device Event::device() const { return Device(acquire<EventImpl>(*this)->context()->device()); }
bool Event::is_timing_enabled() const { return peek<EventImpl>(*this).options.timing_enabled; }
bool Event::is_blocking_sync() const { return peek<EventImpl>(*this).options.blocking_sync; }
bool Event::is_ipc_enabled() const { return peek<EventImpl>(*this).options.ipc_enabled; }

bool Event::is_done() const {
  const auto event = acquire<EventImpl>(*this);
  const DriverScope scope(event->context());
  CUresult code = CUDA_SUCCESS;
  const auto mark = event->mark_during([&] { code = cu::EventQuery.attempt(event->handle); });
  if (code == CUDA_ERROR_NOT_READY) return false;
  cu::EventQuery.check(code);
  advance_to(mark);
  return true;
}

void Event::sync() const {
  const auto event = acquire<EventImpl>(*this);
  synchronize(*event->context(), [&](bool interruptible) {
    const Timeline* timeline = event->mark_during([] {}).timeline;
    const bool has_chores = timeline == nullptr || timeline->has_chores();
    advance_to(event->mark_during([&] {
      wait_in_driver(interruptible, cu::EventQuery, cu::EventSynchronize, event->handle, has_chores);
    }));
  });
}

float Event::operator-(const Event& start) const {
  const auto last = acquire<EventImpl>(*this);
  const auto first = acquire<EventImpl>(start);
  if (!first->options.timing_enabled || !last->options.timing_enabled) {
    throw Error("to subtract events, create both with timing_enabled");
  }
  if (!first->context()->alive()) first->context()->throw_lost();
  const DriverScope scope(last->context());
  float milliseconds = 0;
  const CUresult code = cu::EventElapsedTime.attempt(&milliseconds, first->handle, last->handle);
  if (code == CUDA_ERROR_INVALID_HANDLE) throw Error("to subtract events, record both, in one context");
  if (code == CUDA_ERROR_NOT_READY)
    throw Error("an event is not done yet: call sync() on both before subtracting");
  cu::EventElapsedTime.check(code);
  return milliseconds;
}

bool Event::operator==(const Event& other) const { return Access::record(*this) == Access::record(other); }

}  // namespace tenure
