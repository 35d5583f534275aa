#include "platform/exit_barrier.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "platform/fork.hpp"

namespace tenure::detail {
namespace {

// How long exit waits for the calls in progress.
constexpr auto kCallLimit = std::chrono::seconds(1);
// How long the exit handlers may take while a thread is stopped at the barrier. One may be joining that
// thread.
constexpr auto kHandlerLimit = std::chrono::seconds(5);
constexpr unsigned kClosed = 1U << 31;
constexpr int kUnknownStatus = -1;

constinit std::atomic<unsigned> g_state{0};  // The number of calls in progress, and the bit kClosed.
constinit std::atomic<int> g_exit_status{kUnknownStatus};
constinit thread_local bool t_closed_barrier = false;

bool calls_are_in_progress() noexcept { return (g_state.load() & ~kClosed) != 0; }

bool try_count_call() noexcept {
  unsigned state = g_state.load();
  while ((state & kClosed) == 0) {
    if (g_state.compare_exchange_weak(state, state + 1)) return true;
  }
  return false;
}

void close_barrier() noexcept {
  if ((g_state.fetch_or(kClosed) & kClosed) != 0) return;
  t_closed_barrier = true;
  const auto deadline = std::chrono::steady_clock::now() + kCallLimit;
  while (calls_are_in_progress() && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

[[noreturn]] void flush_and_end_process() noexcept {
  std::cout.flush();
  std::clog.flush();
  std::wcout.flush();
  std::wclog.flush();
  // This is how exit() flushes. fflush(nullptr) would wait for a thread that is blocked reading stdin.
  fcloseall();
  _exit(g_exit_status.load());
}

void handle_exit(int status, void* /*argument*/) noexcept {
  g_exit_status.store(status & 0xff);
  close_barrier();
  if (calls_are_in_progress()) flush_and_end_process();
}

struct MainThreadWatch {
  // Only a handler learns the exit status. This one is added after the wait, so that it is the newest.
  ~MainThreadWatch() {
    close_barrier();
    add_exit_barrier_handler();
  }
};

[[gnu::constructor]] void install_barrier() {
  watch_main_thread_exit();
  // A child has none of the threads that were making calls.
  add_fork_hooks({.in_child = [] { g_state.store(t_closed_barrier ? kClosed : 0); }});
}

}  // namespace

LibraryCall::LibraryCall() noexcept : is_counted_(try_count_call()) {
  if (is_counted_ || t_closed_barrier) return;
  do {
    std::this_thread::sleep_for(kHandlerLimit);
  } while (g_exit_status.load() == kUnknownStatus);
  flush_and_end_process();
}

LibraryCall::LibraryCall(std::try_to_lock_t /*tag*/) noexcept : is_counted_(try_count_call()) {}

LibraryCall::~LibraryCall() {
  if (is_counted_) g_state.fetch_sub(1);
}

void watch_main_thread_exit() noexcept {
  if (syscall(SYS_gettid) != getpid()) return;
  [[maybe_unused]] thread_local const MainThreadWatch watch;
}

void add_exit_barrier_handler() noexcept { on_exit(handle_exit, nullptr); }

}  // namespace tenure::detail
