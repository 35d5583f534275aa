#pragma once

#include <atomic>
#include <cstdint>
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
  static std::vector<ContextState*> all();

  CUcontext handle() const noexcept { return handle_; }
  int device() const noexcept { return device_; }

  // Asks the driver whether the context is still this one. If not, no handle made in it may reach the driver.
  bool alive();
  // The same for a path that may make no driver call: it trusts an answer of the last few milliseconds, since
  // a reset takes far longer than that.
  bool recently_alive() noexcept;
  bool known_lost() const noexcept { return lost_.load(std::memory_order_relaxed); }
  void mark_lost() noexcept { lost_.store(true); }
  [[noreturn]] void throw_lost() const;
  // The driver takes the context from a stream, but some versions also want it to be the current one. Says
  // whether that can be why a call returned `code`.
  bool may_have_to_be_current(CUresult code) const;
  // Whether `code` is a kernel's fault that this context now returns from every call.
  bool is_faulted_with(CUresult code) noexcept;

  // A stream that only carries frees, for memory whose own stream we may not touch later.
  CUstream cleanup_stream() const noexcept { return cleanup_stream_; }

  // Events without timing. One may still be pending, so record it before any other use. Needs a DriverScope.
  CUevent take_event();
  // The same without any driver call. Null if there is none to reuse.
  CUevent spare_event() noexcept;
  // Keeps the event for reuse, unless there are enough. Calls no driver function.
  [[nodiscard]] bool offer_event(CUevent event) noexcept;
  // These two need a DriverScope.
  void return_event(CUevent event);
  void destroy_spare_events();

  // The resource that owns a context of our own making, which everything made in the context keeps. Else
  // null.
  std::atomic<Resource*> keeper{nullptr};
  // The record of the context's legacy default stream, once it has been used.
  std::atomic<Resource*> legacy_stream{nullptr};

 private:
  ContextState(CUcontext handle, unsigned long long id);

  bool renew_trust(std::int64_t now) noexcept;
  bool judge(CUresult code, unsigned long long id) noexcept;

  const CUcontext handle_;
  const unsigned long long id_;
  int device_ = 0;
  CUstream cleanup_stream_ = nullptr;
  std::atomic<bool> lost_{false};
  std::atomic<std::int64_t> trusted_until_{0};  // In nanoseconds of the coarse clock.
  SpinLock events_lock_;
  std::vector<CUevent> spare_events_;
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
