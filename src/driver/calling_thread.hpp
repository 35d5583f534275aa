// Whether the calling thread may call the driver, and who hears of its errors.
#pragma once

#include <atomic>

#include "base/process.hpp"
#include "driver/pause.hpp"

namespace tenure::detail {

// Notes where the driver's code lies, from any address in it.
void locate_driver(const void* address) noexcept;
// True if the driver is calling us, through a host function of ours or of another library's. A thread of the
// user's pays for one walk of its stack, the first time that it asks.
bool called_by_driver() noexcept;
// True if whatever can do without the driver has to: in a host callback, and during a pause.
inline bool must_avoid_driver() noexcept { return is_paused() || called_by_driver(); }

// Marks the thread as running a host callback.
class InHostCallback {
 public:
  InHostCallback() noexcept;
  InHostCallback(const InHostCallback&) = delete;
  InHostCallback& operator=(const InHostCallback&) = delete;
  ~InHostCallback();

 private:
  bool outer_;
};

// Marks the driver's errors on this thread as cleanup's, which are not on their way to the user.
class CleanupScope {
 public:
  CleanupScope() noexcept;
  CleanupScope(const CleanupScope&) = delete;
  CleanupScope& operator=(const CleanupScope&) = delete;
  ~CleanupScope();

  static bool is_open() noexcept;

 private:
  bool outer_;
};

// How many host callbacks are running, and one more while a pause has closed the gate. While this is zero, no
// thread has to look up its own state, which is slow in a shared library.
extern std::atomic<int> g_gate_checks;
inline bool needs_gate_check() noexcept {
  return g_gate_checks.load(std::memory_order_relaxed) != 0 || phase() == Phase::forked;
}
[[noreturn]] void throw_cuda_unusable();
// Throws in a host callback and in a forked child.
void throw_if_cuda_unusable();
// These two do that, and then wait out a pause. Ctrl-C ends only the first one's wait, since a call that is
// under way may have to put the thread's context back.
void check_gate_before_call();
void check_gate_in_call();

// Checks the gate before a lock is taken or the driver is called.
inline void require_cuda_usable() {
  if (needs_gate_check()) [[unlikely]]
    check_gate_before_call();
}

}  // namespace tenure::detail
