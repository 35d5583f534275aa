#include "stream/event.hpp"

#include "stream/synchronize.hpp"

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

Hold<EventImpl> EventImpl::take_spare(ContextState& context) {
  auto event = make<EventImpl>(context, EventOptions{});
  event->handle = context.spare_event();
  if (event->handle == nullptr) {
    const DriverScope scope(&context);
    event->handle = context.take_event();
  }
  return event;
}

void EventImpl::record_on(StreamImpl& stream) {
  require_cuda_usable();
  const GilRelease gil_release;
  const std::lock_guard lock(mutex_);
  StreamQueue& queue = stream.queue();
  const Receipt receipt = queue.submit({op::Record{handle}});
  mark_ = {&queue.timeline, receipt.number, queue.needs_driver_sync(), mark_.version + 1};
  if (receipt.outcome == Receipt::Outcome::captured) share();
}

EventImpl::Mark EventImpl::mark_during(FunctionRef<void()> action) {
  std::unique_lock lock(mutex_);
  const Mark before = mark_;
  lock.unlock();
  action();
  lock.lock();
  return mark_.version == before.version && !is_shared() ? before : Mark{};
}

// close() destroys the event, so that it can raise the failure.
void EventImpl::release() {
  if (handle == nullptr || context()->known_lost()) return;
  if (!is_closed() && options == EventOptions{} && !is_shared() && context()->offer_event(handle)) return;
  if (!context()->alive()) return;
  const DriverScope scope(context());
  cu::EventDestroy(handle);
}

}  // namespace detail

using namespace detail;

namespace {

void mark_ended_up_to(const EventImpl::Mark& mark) {
  if (mark.timeline != nullptr) mark.timeline->mark_ended(mark.number);
}

}  // namespace

CUevent Event::handle() const {
  const auto event = acquire<EventImpl>(*this);
  event->share();
  return event->handle;
}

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
  mark_ended_up_to(mark);
  return true;
}

void Event::sync() const {
  const auto event = acquire<EventImpl>(*this);
  ContextState& context = *event->context();
  synchronize(context, [&] {
    const bool needs_driver_sync = event->mark_during([] {}).needs_driver_sync;
    const Pause pause = event->options.blocking_sync ? Pause::sleep : pause_in(context);
    mark_ended_up_to(event->mark_during([&] { wait_for_event(event->handle, needs_driver_sync, pause); }));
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
