// Whether the calling thread may call the driver, and who hears of its errors.
#pragma once

#include <atomic>

#include "base/process.hpp"

namespace tenure::detail {

// Notes where the driver's code lies, from any address in it.
void locate_driver(const void* address) noexcept;
// True if the driver is calling us, through a host function of ours or of another library's. A thread of the
// user's pays for one walk of its stack, the first time that it asks.
bool called_by_driver() noexcept;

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

// How many host callbacks are running. While there are none, no thread has to look up its own state, which is
// slow in a shared library.
extern std::atomic<int> g_running_callbacks;
[[noreturn]] void throw_cuda_unusable();
void throw_if_cuda_unusable();

// Throws in a host callback and in a forked child, before a lock is taken or the driver is called.
inline void require_cuda_usable() {
  if (g_running_callbacks.load(std::memory_order_relaxed) != 0 || phase() == Phase::forked) [[unlikely]]
    throw_if_cuda_unusable();
}

}  // namespace tenure::detail
