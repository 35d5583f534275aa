#pragma once

#include <optional>

#include "driver/context_state.hpp"
#include "driver/library.hpp"
#include "lifetime/context_owner.hpp"

namespace tenure::detail {

// An owner's finalizer frees memory through calls that we do not see, at a time and on a thread that the user
// has not chosen. So it gets relaxed capture mode, and some context if the thread has none. It runs even if
// that fails. Where the thread has a context, it keeps the interpreter's lock.
class FinalizerScope {
 public:
  FinalizerScope() noexcept {
    if (!DriverLibrary::is_loaded()) return;
    try {
      CUcontext current = nullptr;
      if (cu::CtxGetCurrent.attempt(&current) == CUDA_SUCCESS && current == nullptr) {
        scope_.emplace(lasting_context());
      } else {
        (void)cu::ThreadExchangeStreamCaptureMode.attempt(&mode_);
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): most finalizers need neither.
    }
  }
  FinalizerScope(const FinalizerScope&) = delete;
  FinalizerScope& operator=(const FinalizerScope&) = delete;
  ~FinalizerScope() {
    if (may_release() && !is_paused_by_this_thread()) restore_capture_mode(mode_);
  }

 private:
  static ContextState* lasting_context() {
    for (ContextState* context : ContextState::all()) {
      if (owning_resource(*context) == nullptr && context->alive()) return context;
    }
    return nullptr;
  }

  std::optional<DriverScope> scope_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace tenure::detail
