#include "bindings/base/signals.hpp"

#include <pthread.h>

#include <atomic>
#include <utility>

namespace tenure::python {
namespace {

namespace nb = nanobind;

constinit std::atomic<unsigned long> g_main_thread{0};
constinit std::atomic<bool> g_deferring{true};

// Only the main thread touches the deferred exception, and the flag for its entry in Python's pending calls.
constinit PyObject* g_deferred = nullptr;
constinit bool g_delivery_is_scheduled = false;
constinit thread_local int t_open_shields = 0;

// A second exception replaces the first and has it as its context, as in an except block.
void defer_current_error() noexcept {
  const nb::python_error error;
  PyObject* exception = error.value().inc_ref().ptr();
  PyObject* earlier = std::exchange(g_deferred, exception);
  if (earlier == exception) {
    Py_DECREF(earlier);
  } else if (earlier != nullptr) {
    PyException_SetContext(exception, earlier);
  }
}

// Makes the deferred exception the current error. Returns false if there is none, or if a shield is open.
bool restore_deferred() noexcept {
  if (g_deferred == nullptr || t_open_shields > 0) return false;
  PyObject* exception = std::exchange(g_deferred, nullptr);
  PyErr_Restore(Py_NewRef(Py_TYPE(exception)), exception, PyException_GetTraceback(exception));
  return true;
}

// If this runs under a shield, the end of that shield schedules it again.
int deliver(void* /*unused*/) {
  g_delivery_is_scheduled = false;
  return restore_deferred() ? -1 : 0;
}

int record_main_thread(void* /*unused*/) {
  g_main_thread.store(PyThread_get_thread_ident());
  return 0;
}

}  // namespace

void install_signals() {
  // Python makes pending calls on its main thread, before that thread runs more Python code. The threading
  // module cannot be trusted with the question, because gevent replaces its idents with those of greenlets.
  if (Py_AddPendingCall(record_main_thread, nullptr) != 0) record_main_thread(nullptr);
  pthread_atfork(nullptr, nullptr, [] {
    record_main_thread(nullptr);
    g_deferred = nullptr;  // The signal was meant for the parent.
  });
}

bool is_main_thread() noexcept {
  return g_main_thread.load(std::memory_order_relaxed) == PyThread_get_thread_ident();
}

SignalShield::SignalShield() noexcept
    : active_(is_main_thread() && g_deferring.load(std::memory_order_relaxed)) {
  if (!active_) return;
  ++t_open_shields;
  const nb::error_scope in_flight;
  while (PyErr_CheckSignals() != 0) defer_current_error();
}

SignalShield::~SignalShield() {
  if (!active_ || --t_open_shields > 0 || g_deferred == nullptr || g_delivery_is_scheduled) return;
  // If Python's queue is full, the exception stays deferred until the next shield or wait.
  g_delivery_is_scheduled = Py_AddPendingCall(deliver, nullptr) == 0;
}

bool SignalShield::defer_interrupt() const noexcept {
  if (!active_ || (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) == 0 &&
                   PyErr_ExceptionMatches(PyExc_SystemExit) == 0)) {
    return false;
  }
  defer_current_error();
  return true;
}

void raise_pending_signals() {
  if (restore_deferred() || PyErr_CheckSignals() != 0) throw nb::python_error();
}

void stop_deferring_signals() noexcept { g_deferring.store(false); }

}  // namespace tenure::python
