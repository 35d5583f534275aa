// The state of the process and of the calling thread.
#pragma once

#include <atomic>
#include <cstdint>

namespace tenure::detail {

enum class Phase : std::uint8_t {
  running,
  exiting,  // The background thread is gone. A drop releases what is complete, and leaves the rest.
  ended,    // The driver may be gone too. A drop releases nothing.
  forked,   // A child of a process that had loaded the driver. No lock of ours is safe to take.
};

extern std::atomic<Phase> g_phase;
inline Phase phase() noexcept { return g_phase.load(std::memory_order_relaxed); }
inline bool may_release() noexcept { return phase() <= Phase::exiting; }

class Resource;

// Trivially destructible, so it stays usable while the thread's other variables are destroyed.
struct ThreadState {
  bool in_host_callback = false;
  bool is_users_own = false;     // Known not to be a thread of the driver's.
  int cleanup_depth = 0;         // How many releases are on the stack.
  int batch_depth = 0;           // How many batches of parked resources are on the stack.
  std::uint32_t era = 0;         // That of the resource being released, while cleanup_depth > 0.
  Resource* overflow = nullptr;  // What was dropped too deep in the stack, for the outermost release to take.
};
extern constinit thread_local ThreadState t_thread;

// Says where the driver's code lies, by any address in it.
void locate_driver(const void* address) noexcept;
bool driver_is_on_the_stack() noexcept;

// Whether the driver is calling us, through a host function of ours or of another library's. A thread of the
// user's pays for one walk of its stack, the first time.
inline bool called_by_driver() noexcept {
  const ThreadState& thread = t_thread;
  return thread.in_host_callback || (!thread.is_users_own && driver_is_on_the_stack());
}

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

void enter_forked_phase() noexcept;

// The host callbacks that are running, and one more after a fork. While it is zero, which it mostly is, no
// thread has to look up its own state, which is slow in a shared library.
extern std::atomic<int> g_reasons_to_refuse;
[[noreturn]] void throw_cuda_unusable();
void throw_if_cuda_unusable();

// Throws in a host callback and in a forked child, before a lock is taken or the driver is called.
inline void require_cuda_usable() {
  if (g_reasons_to_refuse.load(std::memory_order_relaxed) != 0) [[unlikely]]
    throw_if_cuda_unusable();
}

// The one instance of T, never destroyed: other threads and other libraries' destructors may use it at exit.
template <class T>
T& immortal() {
  static T& instance = *new T;
  return instance;
}

}  // namespace tenure::detail
