#include "base/process.hpp"

#include <link.h>
#include <unwind.h>

#include <span>
#include <utility>

#include "tenure/error.hpp"

namespace tenure::detail {
namespace {

constinit std::atomic<std::uintptr_t> g_driver_begin{0};
constinit std::atomic<std::uintptr_t> g_driver_end{0};  // Written last.

int note_segment_of(dl_phdr_info* library, std::size_t /*size*/, void* wanted) {
  const auto address = reinterpret_cast<std::uintptr_t>(wanted);
  for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
    const std::uintptr_t begin = library->dlpi_addr + segment.p_vaddr;
    if (segment.p_type != PT_LOAD || address - begin >= segment.p_memsz) continue;
    g_driver_begin.store(begin);
    g_driver_end.store(begin + segment.p_memsz);
    return 1;
  }
  return 0;
}

_Unwind_Reason_Code stop_in_driver(_Unwind_Context* frame, void* found) {
  const std::uintptr_t address = _Unwind_GetIP(frame);
  if (address < g_driver_begin.load() || address >= g_driver_end.load()) return _URC_NO_REASON;
  *static_cast<bool*>(found) = true;
  return _URC_NORMAL_STOP;
}

}  // namespace

constinit std::atomic<Phase> g_phase{Phase::running};
constinit std::atomic<int> g_reasons_to_refuse{0};
constinit thread_local ThreadState t_thread;

InHostCallback::InHostCallback() noexcept : outer_(std::exchange(t_thread.in_host_callback, true)) {
  g_reasons_to_refuse.fetch_add(1, std::memory_order_relaxed);
}

InHostCallback::~InHostCallback() {
  g_reasons_to_refuse.fetch_sub(1, std::memory_order_relaxed);
  t_thread.in_host_callback = outer_;
}

void enter_forked_phase() noexcept {
  g_reasons_to_refuse.fetch_add(1);
  g_phase.store(Phase::forked);
}

void locate_driver(const void* address) noexcept {
  dl_iterate_phdr(note_segment_of, const_cast<void*>(address));
}

// The driver is at the bottom of its own threads' stacks, so one walk without it settles a thread for good.
bool driver_is_on_the_stack() noexcept {
  if (g_driver_end.load() == 0 || !may_release()) return false;
  bool found = false;
  _Unwind_Backtrace(stop_in_driver, &found);
  t_thread.is_users_own = !found;
  return found;
}

[[gnu::noinline]] void throw_if_cuda_unusable() {
  if (t_thread.in_host_callback || phase() == Phase::forked) throw_cuda_unusable();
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
