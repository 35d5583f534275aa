// What the three sync() calls share.
#pragma once

#include "base/wait.hpp"
#include "code/library.hpp"
#include "driver/context_state.hpp"
#include "driver/fault.hpp"
#include "lifetime/reaper.hpp"

namespace tenure::detail {

template <class Object>
[[nodiscard]] CUresult poll_until_done(TypedDriverFunction<CUresult (*)(Object)>& query, Object object) {
  CUresult code = CUDA_SUCCESS;
  wait_until([&] { return (code = query.attempt(object)) != CUDA_ERROR_NOT_READY; });
  return code;
}

// The driver's own synchronization costs over a microsecond even after a poll has seen the work end. Beyond
// waiting, it flushes printf and lets pools give memory back. So it follows a poll only where it may have
// that to do, or a failure to inject. After a fault it is what prints a failed assertion.
template <class Object>
void wait_in_driver(bool interruptible, TypedDriverFunction<CUresult (*)(Object)>& query,
                    TypedDriverFunction<CUresult (*)(Object)>& wait, Object object, bool has_chores) {
  if (interruptible) {
    const CUresult polled = poll_until_done(query, object);
    if (is_fault(polled)) (void)wait.attempt(object);
    query.check(polled);
    if (!has_chores && !Library::any_may_print() && !wait.is_diverted()) return;
  }
  wait(object);
}

// Runs `wait` in the context, then releases what was waiting, also after a kernel's fault. Where it is told
// that the wait must be interruptible, `wait` polls first.
inline void synchronize(ContextState& context, FunctionRef<void(bool interruptible)> wait) {
  const bool interruptible = interpreter().handles_signals();
  try {
    const DriverScope scope(&context);
    wait(interruptible);
  } catch (const CudaError&) {
    Reaper::get().settle();
    throw;
  }
  Reaper::get().settle();
}

}  // namespace tenure::detail
