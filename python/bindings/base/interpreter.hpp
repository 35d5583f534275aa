// Calling Python from the runtime, on any thread, at any time of the process's life.
//
// Note [Exit]
// Once the last atexit hook has run, a gate closes. It waits a bounded time for threads that are inside
// Python on our behalf, and from then on lets in only the thread that finalizes. The others leave their
// Python objects alone.
//
// CPython before 3.14 ends a daemon thread that wants the GIL too late by unwinding it. That would run our
// destructors without the GIL, and abort in the first frame that is noexcept or catches everything. So the
// thread is parked for good as the unwinding reaches this module, whatever Python code was running beneath.
#pragma once

#include <nanobind/nanobind.h>

#include <stdexcept>

#include "base/function_ref.hpp"
#include "tenure/handle.hpp"

namespace tenure::python {

namespace nb = nanobind;

void install_interpreter();

// True once Python has run its atexit hooks and begun to tear itself down. Does not need the GIL.
bool is_finalizing() noexcept;

// Runs `action` attached to the interpreter, with any pending exception put aside. Returns false, without
// running it, where Python can no longer be entered. A Python exception comes out as a PythonError.
bool with_python(detail::FunctionRef<void()> action);
// Like with_python(), for user code that a release calls. A signal's exception, a KeyboardInterrupt or a
// SystemExit is not thrown, and reaches the program afterwards. See Note [Signals] in signals.hpp.
bool run_cleanup(detail::FunctionRef<void()> action);

// A Python exception that is safe to carry, copy and destroy on any thread.
class PythonError : public std::runtime_error {
 public:
  explicit PythonError(const nb::python_error& error);
  void restore() const;
  // True for KeyboardInterrupt, SystemExit and the other classes that do not derive from Exception.
  bool is_interrupt() const;

 private:
  Owner exception_;
};

// The deleter of an Owner that stands for a Python object. `object` is null once it has run.
struct Decref {
  PyObject* object;
  Owner companion;  // What the Owner points to, where that is not the object itself.
  void operator()(const void* /*pointer*/) noexcept;
};

// A reference that the runtime may keep, and drop on any thread. Python's collector sees it through whatever
// resource keeps it as a Foreign.
Owner own(nb::handle object);
// None for an empty owner, and for one that C++ made.
nb::object object_of(const Owner& owner);
bool any_object_is_owned() noexcept;
// The deleter for an Owner of the caller's own making.
Decref take_reference(nb::handle object);

// Ends sync() and drain(): without the GIL, a finalizer that another thread set off waits for this one to run
// some code.
void run_pending_finalizers();

}  // namespace tenure::python
