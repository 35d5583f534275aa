#include "driver/calling_thread.hpp"

#include <utility>

#include "platform/stack.hpp"
#include "tenure/error.hpp"

namespace tenure::detail {
namespace {

constinit std::atomic<std::uintptr_t> g_driver_begin{0};
constinit std::atomic<std::uintptr_t> g_driver_end{0};  // Written last.

// These are trivially destructible, so they stay usable while the thread's other variables are destroyed.
constinit thread_local bool t_in_host_callback = false;
constinit thread_local bool t_is_users_own = false;  // The thread is known not to be one of the driver's.
constinit thread_local bool t_in_cleanup = false;

}  // namespace

constinit std::atomic<int> g_gate_checks{0};

void locate_driver(const void* address) noexcept {
  const CodeRange code = segment_of(address);
  g_driver_begin.store(code.begin);
  g_driver_end.store(code.end);
}

// The driver is at the bottom of its own threads' stacks, so one walk without it settles a thread for good.
bool called_by_driver() noexcept {
  if (t_in_host_callback) return true;
  if (t_is_users_own || g_driver_end.load() == 0 || !may_release()) return false;
  t_is_users_own = !is_on_the_stack({g_driver_begin.load(), g_driver_end.load()});
  return !t_is_users_own;
}

InHostCallback::InHostCallback() noexcept : outer_(std::exchange(t_in_host_callback, true)) {
  g_gate_checks.fetch_add(1, std::memory_order_relaxed);
}

InHostCallback::~InHostCallback() {
  g_gate_checks.fetch_sub(1, std::memory_order_relaxed);
  t_in_host_callback = outer_;
}

CleanupScope::CleanupScope() noexcept : outer_(std::exchange(t_in_cleanup, true)) {}
CleanupScope::~CleanupScope() { t_in_cleanup = outer_; }
bool CleanupScope::is_open() noexcept { return t_in_cleanup; }

[[gnu::noinline]] void throw_if_cuda_unusable() {
  if (t_in_host_callback || phase() == Phase::forked) throw_cuda_unusable();
}

[[gnu::noinline]] void check_gate_before_call() {
  throw_if_cuda_unusable();
  pass_gate(/*interruptible=*/!t_in_cleanup);
}

[[gnu::noinline]] void check_gate_in_call() {
  throw_if_cuda_unusable();
  pass_gate(/*interruptible=*/false);
}

void throw_cuda_unusable() {
  if (phase() == Phase::forked) {
    throw Error(
        "CUDA cannot be used after fork() from a process that had started it, and inherited objects stay the "
        "parent's. Start the child with 'spawn' or 'forkserver', or fork before the first use of a device");
  }
  throw Error(
      "a host callback may not call CUDA, since the driver would wait for the callback itself. It may drop "
      "or close objects; hand any other work to another thread");
}

}  // namespace tenure::detail
