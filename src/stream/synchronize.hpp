// What the sync() of a stream, of an event and of a device share.
//
// The driver's own synchronization is deaf to Ctrl-C, so the thread that handles signals polls instead. But
// only the driver's call flushes printf and lets pools give memory back. It costs over a microsecond even
// after a poll has seen the work end, so it follows the poll only where it may have such a thing to do.
#pragma once

#include "base/wait.hpp"
#include "driver/context_state.hpp"

namespace tenure::detail {

// From now on every sync() makes the driver's call, since some loaded code may print.
void always_sync_in_driver() noexcept;

// These two wait, in a DriverScope, and throw what the driver reports.
void wait_for_stream(CUstream stream, bool needs_driver_sync, Pause pause);
void wait_for_event(CUevent event, bool needs_driver_sync, Pause pause);
// Waits without the driver's own call, on any thread.
void poll_event(CUevent event, Pause pause);

inline Pause pause_in(const ContextState& context) noexcept {
  return context.has_blocking_sync() ? Pause::sleep : Pause::spin_first;
}

// Runs `wait` in the context, and then releases what was waiting for that work, also after a kernel's fault.
void synchronize(ContextState& context, FunctionRef<void()> wait);

}  // namespace tenure::detail
