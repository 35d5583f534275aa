#include "device/context.hpp"

#include "lifetime/reaper.hpp"
#include "tenure/device.hpp"

namespace tenure {

using namespace detail;

namespace {

// The keeper of the context that we last made current on this thread.
struct CurrentKeeper {
  Hold<Resource> hold;
  ~CurrentKeeper() { Reaper::drop_later(std::move(hold)); }
};
thread_local CurrentKeeper t_current;

}  // namespace

Context detail::to_context(ContextState& state) { return to_handle<Context>(make<ContextImpl>(state)); }

CUgreenCtx detail::green_handle(ContextState& state) {
  if (!state.alive()) state.throw_lost();
  CUgreenCtx green = nullptr;
  if (cu::StreamGetGreenCtx.available()) cu::StreamGetGreenCtx(state.cleanup_stream(), &green);
  return green;
}

void detail::make_current(ContextState* state) {
  Resource* keeper = state != nullptr ? state->keeper.load() : nullptr;
  if (keeper != nullptr && !keeper->try_hold_alive()) state->throw_lost();
  auto hold = Hold<Resource>::adopt(keeper);
  cu::CtxSetCurrent(state != nullptr ? state->handle() : nullptr);
  std::swap(t_current.hold, hold);
}

CUcontext Context::handle() const { return acquire<ContextImpl>(*this)->state.handle(); }

Device Context::device() const { return Device(acquire<ContextImpl>(*this)->state.device()); }

bool Context::is_green() const {
  return !is_closed() && green_handle(acquire<ContextImpl>(*this)->state) != nullptr;
}

bool Context::operator==(const Context& other) const {
  return &peek<ContextImpl>(*this).state == &peek<ContextImpl>(other).state;
}

}  // namespace tenure
