// Lets the runtime call Python on any thread, and at any point in the life of the process.
//
// Note [Exit]
// Once the last atexit hook has run, a gate closes. The exit waits a bounded time for the threads that the
// runtime has attached to Python. From then on only the finalizing thread may attach, and any other thread
// leaks the Python objects that it would have released.
//
// Before 3.14, CPython ends a daemon thread that asks for the GIL too late by unwinding its stack. That would
// run our destructors without the GIL, and abort in the first frame that is noexcept or catches everything.
// So such a thread is put to sleep for ever as soon as the unwinding reaches a frame of this module.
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

// Runs `action` with the GIL, and with any pending Python error put aside. Returns false without running
// `action` if this thread can no longer enter Python. A Python exception is thrown as a PythonError.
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

// The deleter of an Owner that stands for a Python object. `object` is null once the deleter has run.
struct Decref {
  PyObject* object;
  Owner companion;  // Keeps the Owner's pointee alive, if that is not the Python object.
  void operator()(const void* /*pointer*/) noexcept;
};

// Returns a reference that the runtime may keep, and may drop on any thread. Python's collector sees the
// reference if a resource keeps it as a Foreign.
Owner own(nb::handle object);
// Returns the Python object that the owner stands for, or None if the owner is empty or was made in C++.
nb::object object_of(const Owner& owner);
bool any_object_is_owned() noexcept;
// Takes a reference to the object, and returns the deleter for an Owner that the caller builds.
Decref take_reference(nb::handle object);

// Runs the finalizers that free-threaded Python has queued for this thread. When another thread drops the
// last reference to an object, its finalizer waits until the creating thread runs Python code. sync() and
// drain() end with this call.
void run_pending_finalizers();

}  // namespace tenure::python
