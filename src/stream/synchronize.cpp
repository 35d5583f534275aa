#include "stream/synchronize.hpp"

#include "driver/fault.hpp"
#include "lifetime/reaper.hpp"

namespace tenure::detail {
namespace {

constinit std::atomic<bool> g_always_sync_in_driver{false};

template <class Function, class Object>
[[nodiscard]] CUresult poll(Function& query, Object object, Pause pause) {
  CUresult code = CUDA_SUCCESS;
  wait_until([&] { return (code = query.attempt(object)) != CUDA_ERROR_NOT_READY; }, Clock::duration::max(),
             pause);
  return code;
}

template <class Function, class Object>
void wait_for(Function& query, Function& wait, Object object, bool needs_driver_sync, Pause pause) {
  if (interpreter().handles_signals()) {
    const CUresult polled = poll(query, object, pause);
    // After a fault, the driver's call is what prints a failed assertion.
    if (is_fault(polled)) (void)wait.attempt(object);
    query.check(polled);
    // A diverted function may have a failure to inject.
    if (!needs_driver_sync && !g_always_sync_in_driver.load(std::memory_order_relaxed) && !wait.is_diverted())
      return;
  }
  wait(object);
}

}  // namespace

void always_sync_in_driver() noexcept { g_always_sync_in_driver.store(true); }

void wait_for_stream(CUstream stream, bool needs_driver_sync, Pause pause) {
  wait_for(cu::StreamQuery, cu::StreamSynchronize, stream, needs_driver_sync, pause);
}

void wait_for_event(CUevent event, bool needs_driver_sync, Pause pause) {
  wait_for(cu::EventQuery, cu::EventSynchronize, event, needs_driver_sync, pause);
}

void poll_event(CUevent event, Pause pause) { cu::EventQuery.check(poll(cu::EventQuery, event, pause)); }

void synchronize(ContextState& context, FunctionRef<void()> wait) {
  require_cuda_usable();
  try {
    const DriverScope scope(&context);
    wait();
  } catch (const CudaError&) {
    Reaper::get().release_due();
    throw;
  }
  Reaper::get().release_due();
}

}  // namespace tenure::detail
