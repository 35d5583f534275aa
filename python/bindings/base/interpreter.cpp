#include "bindings/base/interpreter.hpp"

#include <pthread.h>
#include <unistd.h>
#include <unwind.h>

#include "base/interpreter.hpp"
#include "base/text.hpp"
#include "base/wait.hpp"
#include "bindings/base/imports.hpp"
#include "bindings/base/signals.hpp"
#include "bindings/base/trace.hpp"
#include "bindings/lifetime/collector.hpp"
#include "lifetime/embedding.hpp"
#include "lifetime/exit.hpp"

namespace tenure::python {
namespace {

using detail::FunctionRef;

enum class Gate { open, closed, python_gone };

constexpr auto kGateLimit = std::chrono::seconds(1);

constinit std::atomic<Gate> g_gate{Gate::open};
constinit std::atomic<int> g_attached_threads{0};
constinit std::atomic<unsigned long> g_finalizing_thread{0};
constinit std::atomic<std::size_t> g_owned_objects{0};
constinit std::atomic<bool> g_exit_hook_ran{false};
#ifdef Py_GIL_DISABLED
constinit PyObject* g_empty_function = nullptr;
#endif

bool is_attached() {
  if (g_gate.load(std::memory_order_relaxed) == Gate::python_gone) return false;
#if PY_VERSION_HEX >= 0x030D0000
  return PyThreadState_GetUnchecked() != nullptr;
#elif PY_VERSION_HEX >= 0x030C0000
  return _PyThreadState_UncheckedGet() != nullptr;
#else
  // Before Python 3.12, this is the state of whichever thread holds the GIL.
  PyThreadState* running = _PyThreadState_UncheckedGet();
  return running != nullptr && running == PyGILState_GetThisThreadState();
#endif
}

bool enter(FunctionRef<void()> action) {
  if (is_attached()) {
    action();
    return true;
  }
  struct CountedEntry {
    CountedEntry() { g_attached_threads.fetch_add(1); }
    ~CountedEntry() { g_attached_threads.fetch_sub(1); }
  } const entry;
  const Gate gate = g_gate.load();
  if (gate == Gate::python_gone) return false;
  // If Python is finalizing while the gate is open, the program has cleared the atexit hooks.
  if (gate == Gate::closed || is_finalizing()) {
    const bool admitted =
        gate == Gate::open ? is_main_thread() : g_finalizing_thread.load() == PyThread_get_thread_ident();
    // The thread's Python state is gone by the time that the Py_AtExit functions run, and some of those run
    // before ours.
    if (!admitted || PyGILState_GetThisThreadState() == nullptr) return false;
  }

  struct State {
    PyGILState_STATE value = PyGILState_Ensure();
    ~State() { PyGILState_Release(value); }
  } const state;
  action();
  return true;
}

class CPython : public detail::Interpreter {
 public:
  void* detach() noexcept override { return is_attached() ? PyEval_SaveThread() : nullptr; }
  void attach(void* state) noexcept override { PyEval_RestoreThread(static_cast<PyThreadState*>(state)); }

  void run_attached(FunctionRef<void()> action) noexcept override {
    if (!enter(action)) action();
  }

  bool handles_signals() noexcept override { return is_main_thread(); }

  void check_signals() override {
    if (!handles_signals() || g_gate != Gate::open) return;
    with_python([] { raise_pending_signals(); });
  }

  void collect_garbage() override {
    run_cleanup([] { import_from("gc", "collect")(); });
  }
};

// Tracing has a class of its own, so that it costs nothing while it is off.
class TracingCPython final : public CPython {
 public:
  void* detach() noexcept override {
    origin();
    return CPython::detach();
  }

  const char* origin() noexcept override {
    if (is_attached()) remember_line();
    return remembered_line();
  }
};

constinit CPython g_cpython;
constinit TracingCPython g_tracing_cpython;

// This is the destructor of the argument of our atexit hook. atexit drops the arguments only after it has run
// every hook, including those registered before ours. Other code that clears the hooks, as multiprocessing
// does in a child, does so from a Python frame, and the gate then stays open.
void close_gate(void* /*capsule*/) noexcept {
  if (!g_exit_hook_ran && PyEval_GetFrame() != nullptr) return;
  stop_deferring_signals();
  keep_imports_for_teardown();
  detail::begin_exit();
  g_finalizing_thread.store(PyThread_get_thread_ident());
  g_gate.store(Gate::closed);
  if (detail::phase() != detail::Phase::forked)
    detail::wait_until([] { return g_attached_threads.load() == 0; }, kGateLimit);
  prepare_last_collections();
}

}  // namespace

void install_interpreter() {
  install_signals();
  pthread_atfork(nullptr, nullptr, [] { g_attached_threads = 0; });
  nb::module_::import_("atexit").attr("register")(
      nb::cpp_function([](nb::handle) { g_exit_hook_ran = true; }), nb::capsule(&g_cpython, close_gate));
  Py_AtExit([] { g_gate.store(Gate::python_gone); });
#ifdef Py_GIL_DISABLED
  const nb::dict globals;
  g_empty_function = PyRun_String("lambda: None", Py_eval_input, globals.ptr(), globals.ptr());
  if (g_empty_function == nullptr) throw nb::python_error();
  detail::set_finalizer_hook(run_pending_finalizers);
#endif
  detail::g_interpreter.store(init_tracing() ? &g_tracing_cpython : &g_cpython);
}

bool is_finalizing() noexcept {
#if PY_VERSION_HEX >= 0x030D0000
  return Py_IsFinalizing() != 0;
#else
  return _Py_IsFinalizing() != 0;
#endif
}

bool with_python(FunctionRef<void()> action) {
  return enter([&] {
    const nb::error_scope pending;
    try {
      action();
    } catch (const nb::python_error& error) {
      throw PythonError(error);
    }
  });
}

bool run_cleanup(FunctionRef<void()> action) {
  return with_python([&] {
    const SignalShield shield;
    try {
      action();
    } catch (nb::python_error& error) {
      error.restore();
      if (!shield.defer_interrupt()) throw nb::python_error();
    }
  });
}

namespace {

std::string summary(const nb::python_error& error) {
  const SignalShield shield;  // str() runs signal handlers, and its failure is discarded here.
  const nb::object text = nb::steal(PyObject_Str(error.value().ptr()));
  const char* message = text.is_valid() ? PyUnicode_AsUTF8(text.ptr()) : nullptr;
  PyErr_Clear();
  return detail::cat(Py_TYPE(error.value().ptr())->tp_name, ": ", message != nullptr ? message : "");
}

}  // namespace

PythonError::PythonError(const nb::python_error& error)
    : std::runtime_error(summary(error)), exception_(error.value().ptr(), take_reference(error.value())) {}

void PythonError::restore() const {
  auto* exception = static_cast<PyObject*>(exception_.get());
  PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(exception)), exception);
}

bool PythonError::is_interrupt() const {
  return PyErr_GivenExceptionMatches(static_cast<PyObject*>(exception_.get()), PyExc_Exception) == 0;
}

Decref take_reference(nb::handle object) {
  g_owned_objects.fetch_add(1, std::memory_order_relaxed);
  return {object.inc_ref().ptr()};
}

void Decref::operator()(const void* /*pointer*/) noexcept {
  g_owned_objects.fetch_sub(1, std::memory_order_relaxed);
  enter([&] {
    const SignalShield shield;
    Py_DecRef(std::exchange(object, nullptr));
  });
}

Owner own(nb::handle object) {
  watch_collections();
  return {object.ptr(), take_reference(object)};
}

nb::object object_of(const Owner& owner) {
  const auto* reference = std::get_deleter<Decref>(owner);
  return reference != nullptr ? nb::borrow(reference->object) : nb::none();
}

bool any_object_is_owned() noexcept { return g_owned_objects.load(std::memory_order_relaxed) > 0; }

void run_pending_finalizers() {
#ifdef Py_GIL_DISABLED
  // CPython has no function for this. It runs queued finalizers between two bytecode instructions.
  with_python([] { nb::handle{g_empty_function}(); });
#endif
}

}  // namespace tenure::python

// The linker substitutes this wrapper for the routine that unwinds each C++ frame of this module, including
// nanobind's frames. See Note [Exit].
extern "C" {

_Unwind_Reason_Code __real___gxx_personality_v0(int version, _Unwind_Action actions,
                                                _Unwind_Exception_Class kind, _Unwind_Exception* exception,
                                                _Unwind_Context* frame);

[[gnu::used]] _Unwind_Reason_Code __wrap___gxx_personality_v0(int version, _Unwind_Action actions,
                                                              _Unwind_Exception_Class kind,
                                                              _Unwind_Exception* exception,
                                                              _Unwind_Context* frame) {
  while ((actions & _UA_FORCE_UNWIND) != 0 && tenure::python::is_finalizing()) pause();
  return __real___gxx_personality_v0(version, actions, kind, exception, frame);
}
}
