#pragma once

#include <atomic>
#include <chrono>
#include <vector>

#include "base/interpreter.hpp"
#include "base/spin_lock.hpp"
#include "driver/api.hpp"

namespace tenure::detail {

// What we know of one driver context, from its creation until someone destroys or resets it. These records
// are never freed, so a plain pointer to one is always good; a context that is reset gets a new record.
class ContextState {
 public:
  // Retains the device's primary context, for good: we never release or reset one.
  static ContextState& primary(int device);
  static ContextState& of(CUcontext handle);
  // Null where the thread has no current context.
  static ContextState* current();
  static ContextState& require_current();
  // The current context if it is on that device, else the device's primary context.
  static ContextState& on_device(int device);
  // For a call that needs some context, and has no object that names one: the current context, or else the
  // primary context of default_device().
  static ContextState& any();
  // The current context's device. Without one, a device that has a context of ours already, so that no other
  // device gets one. Failing that, the device that the program has named last.
  static int default_device();
  static void note_named_device(int device) noexcept;
  static std::vector<ContextState*> all();

  CUcontext handle() const noexcept { return handle_; }
  int device() const noexcept { return device_; }
  // True if the context's flags ask that waiting threads sleep.
  bool has_blocking_sync() const noexcept { return has_blocking_sync_; }
  // Null unless the context is green, whoever made it. Throws if it is lost.
  CUgreenCtx green_handle();

  // Asks the driver whether the context is still this one. If not, no handle made in it may reach the driver.
  bool alive();
  // As alive(), but it trusts an answer of the last few milliseconds, since a reset takes far longer than
  // that.
  bool recently_alive() noexcept;
  bool known_lost() const noexcept { return lost_.load(std::memory_order_relaxed); }
  void mark_lost() noexcept { lost_.store(true); }
  [[noreturn]] void throw_lost() const;
  // The driver takes the context from a stream, but some versions also want it to be the current one. Says
  // whether that can be why a call returned `code`.
  bool may_have_to_be_current(CUresult code) const;
  // Whether `code` is a kernel's fault that this context now returns from every call.
  bool is_faulted_with(CUresult code) noexcept;

  // The context has a cleanup stream, which carries no work and which no user sees. The next six use it, and
  // need a DriverScope. This one frees memory whose work has ended and whose own stream we may not touch.
  void free_idle_memory(CUdeviceptr address);
  // Allocates memory that any stream, or the host, may use at once.
  CUdeviceptr allocate_idle_memory(CUmemoryPool pool, std::size_t size);
  // Waits for the frees, which wait for nothing themselves.
  void finish_frees();
  // Hands a graphics resource whose work has ended back to its API.
  [[nodiscard]] CUresult unmap_idle(CUgraphicsResource resource);
  // Records an event to no effect, to see whether the driver still answers.
  void probe();
  // Destroys the cleanup stream and the spare events of a context that is about to be destroyed.
  void vacate();

  // Events without timing. One may still be pending, so record it before any other use. Needs a DriverScope.
  CUevent take_event();
  // Takes such an event without any driver call. Returns null if there is none to reuse.
  CUevent spare_event() noexcept;
  // Keeps the event for reuse, unless there are enough. Calls no driver function.
  [[nodiscard]] bool offer_event(CUevent event) noexcept;
  // These two need a DriverScope.
  void return_event(CUevent event);
  void destroy_spare_events();

 private:
  ContextState(CUcontext handle, unsigned long long id);

  bool renew_trust(std::chrono::nanoseconds now) noexcept;
  // Marks the context as lost if that is what an answer of cuCtxGetId means, and returns whether it is alive.
  bool judge(CUresult code, unsigned long long id) noexcept;

  const CUcontext handle_;
  const unsigned long long id_;
  int device_ = 0;
  bool has_blocking_sync_ = false;
  CUstream cleanup_stream_ = nullptr;
  std::atomic<bool> lost_{false};
  std::atomic<std::chrono::nanoseconds> trusted_until_{};  // By coarse_time().
  SpinLock events_lock_;
  std::vector<CUevent> spare_events_;  // Its room is reserved, so that the lock's holder never allocates.
};

// For a thread that has left `mode` for the relaxed one. It tries twice.
void restore_capture_mode(CUstreamCaptureMode mode) noexcept;

// Where driver calls are made: without the interpreter's lock, in the given context if any, and in relaxed
// capture mode, so that they break nobody's capture. Restores all three. Throws if the context is lost.
class DriverScope {
 public:
  explicit DriverScope(ContextState* context = nullptr);
  DriverScope(const DriverScope&) = delete;
  DriverScope& operator=(const DriverScope&) = delete;
  ~DriverScope() { restore(); }

 private:
  void restore() noexcept;

  GilRelease gil_release_;
  CUcontext previous_ = nullptr;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool switched_ = false;
};

}  // namespace tenure::detail
