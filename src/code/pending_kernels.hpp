// Names the kernels that may have caused a fault. A launch has stamped its kernel anyway, so the pending ones
// are found only when a call first meets the fault.
#pragma once

#include <string>

namespace tenure::detail {

class ContextState;

// Makes the errors for faults name the pending kernels from now on.
void name_kernels_in_faults() noexcept;

// Lasts for a launch that waits for its kernel. A fault that the context first shows meanwhile is put down to
// that kernel, and to the line that the thread is running.
class BlockingLaunch {
 public:
  BlockingLaunch(const ContextState& context, const std::string& kernel);
  BlockingLaunch(const BlockingLaunch&) = delete;
  BlockingLaunch& operator=(const BlockingLaunch&) = delete;
  ~BlockingLaunch();

  const ContextState& context;
  const std::string description;
};

}  // namespace tenure::detail
