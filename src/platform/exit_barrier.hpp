// Note [Exit barrier]
// NVIDIA's compilers crash if exit() destroys their statics while another thread is inside them. They
// register those destructors as they load and during their calls, and exit() runs the newest first, so no
// handler of ours is sure to come before them. The destructors of the exiting thread's thread-local variables
// are, and one of those closes the barrier.
//
// Closing the barrier keeps other threads from starting a LibraryCall, and waits a bounded time for the calls
// in progress. If a call outlasts that time, the process flushes its output and ends with its exit status,
// and the remaining exit handlers never run.
//
// Only the main thread can be watched in that way, because any other thread destroys its variables without
// the process ending. When another thread calls exit(), an ordinary handler closes the barrier.
#pragma once

#include <mutex>

namespace tenure::detail {

// A scope around one call into a library whose exit handlers must not run during that call. These scopes must
// not nest, and must not enclose user code.
class LibraryCall {
 public:
  // Once another thread has closed the barrier, this never returns.
  LibraryCall() noexcept;
  // For cleanup, which must not block. Once the barrier has closed, the scope is false and the caller must
  // skip its call.
  explicit LibraryCall(std::try_to_lock_t /*tag*/) noexcept;
  LibraryCall(const LibraryCall&) = delete;
  LibraryCall& operator=(const LibraryCall&) = delete;
  ~LibraryCall();

  explicit operator bool() const noexcept { return is_counted_; }

 private:
  const bool is_counted_;
};

// On the main thread, makes exit() close the barrier before it runs any handler. On another thread it does
// nothing. Loading libtenure.so calls it.
void watch_main_thread_exit() noexcept;
// Registers a handler that closes the barrier before the handlers that have been registered so far. Each call
// takes a few bytes for good.
void add_exit_barrier_handler() noexcept;

}  // namespace tenure::detail
