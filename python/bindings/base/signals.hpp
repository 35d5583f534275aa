// Note [Signals]
// Python runs a signal's handler in whichever Python code the main thread executes next. If that code is a
// finalizer or a deallocate() that a release calls, the handler's exception cuts the call short, and the
// release has no caller to raise it to. So a SignalShield runs the pending handlers before each such call,
// and defers what they raise. The program gets the exception from the next wait that checks for signals, or
// else as soon as its own Python code resumes.
#pragma once

#include <nanobind/nanobind.h>

namespace tenure::python {

// Finds out which thread is Python's main thread. Call it once, at import.
void install_signals();

// True on the thread that runs Python's signal handlers. Does not need the GIL.
bool is_main_thread() noexcept;

// A scope around user code that is called where no exception can reach the program. Needs the GIL, and does
// nothing on any thread but the main one.
class SignalShield {
 public:
  SignalShield() noexcept;
  SignalShield(const SignalShield&) = delete;
  SignalShield& operator=(const SignalShield&) = delete;
  ~SignalShield();

  // Clears the current Python error and defers it, if it asks the program to stop as KeyboardInterrupt and
  // SystemExit do. Returns false if the error is left for the caller to report.
  bool defer_interrupt() const noexcept;

 private:
  bool active_;
};

// Throws the deferred exception, or what a pending signal's handler raises. Call it on the main thread, with
// the GIL.
void raise_pending_signals();

// Makes shields do nothing from now on, because the program has ended and cannot receive an exception.
void stop_deferring_signals() noexcept;

}  // namespace tenure::python
