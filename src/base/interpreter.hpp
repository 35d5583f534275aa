// What the runtime needs from a language with a global lock, signals and a collector. Without one, all of it
// does nothing.
#pragma once

#include <atomic>

#include "base/function_ref.hpp"
#include "base/process.hpp"

namespace tenure::detail {

class Interpreter {
 public:
  // Lets go of the global lock. Returns what attach() needs, or null if this thread did not hold it.
  virtual void* detach() noexcept { return nullptr; }
  virtual void attach(void* /*state*/) noexcept {}
  // Runs `action` with the global lock held, if it can still be had, and without it otherwise.
  virtual void run_attached(FunctionRef<void()> action) noexcept { action(); }
  // Whether signals are handled on this thread, which must then poll instead of blocking in the driver.
  virtual bool handles_signals() noexcept { return false; }
  // Throws what a pending signal's handler raises.
  virtual void check_signals() {}
  virtual void collect_garbage() {}
  // The line that this thread is running, as a string that lasts, or null. Takes no global lock.
  virtual const char* origin() noexcept { return nullptr; }

 protected:
  constexpr Interpreter() = default;
  ~Interpreter() = default;
};

extern std::atomic<Interpreter*> g_interpreter;
inline Interpreter& interpreter() noexcept { return *g_interpreter.load(std::memory_order_acquire); }

// A scope without the interpreter's lock. Open one before any driver call that can block, and before taking a
// mutex that is held across such a call.
class GilRelease {
 public:
  GilRelease() noexcept : state_(interpreter().detach()) {}
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;
  ~GilRelease() {
    if (state_ != nullptr) interpreter().attach(state_);
  }

 private:
  void* const state_;
};

}  // namespace tenure::detail
