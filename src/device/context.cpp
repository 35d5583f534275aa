#include "device/context.hpp"

#include "lifetime/context_owner.hpp"
#include "lifetime/reaper.hpp"
#include "stream/event.hpp"
#include "tenure/device.hpp"

namespace tenure {

using namespace detail;

namespace {

// Holds the resource that owns the context that we last made current on this thread.
struct CurrentOwner {
  Hold<Resource> hold;
  ~CurrentOwner() { Reaper::drop_later(std::move(hold)); }
};
thread_local CurrentOwner t_current;

}  // namespace

Context detail::to_context(ContextState& state) { return to_handle<Context>(make<ContextImpl>(state)); }

void detail::make_current(ContextState* state) {
  Hold<Resource> hold = state != nullptr ? hold_owning_resource(*state) : Hold<Resource>();
  cu::CtxSetCurrent(state != nullptr ? state->handle() : nullptr);
  std::swap(t_current.hold, hold);
}

Context Stream::context() const { return to_context(*StreamImpl::resolve(*this)->context()); }
Device Stream::device() const { return Device(StreamImpl::resolve(*this)->context()->device()); }
Context Event::context() const { return to_context(*acquire<EventImpl>(*this)->context()); }
Device Event::device() const { return Device(acquire<EventImpl>(*this)->context()->device()); }

CUcontext Context::handle() const { return acquire<ContextImpl>(*this)->state.handle(); }

Device Context::device() const { return Device(acquire<ContextImpl>(*this)->state.device()); }

bool Context::is_green() const {
  return !is_closed() && acquire<ContextImpl>(*this)->state.green_handle() != nullptr;
}

bool Context::operator==(const Context& other) const {
  return &peek<ContextImpl>(*this).state == &peek<ContextImpl>(other).state;
}

}  // namespace tenure
