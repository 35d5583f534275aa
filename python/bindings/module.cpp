#include "bindings/base/errors.hpp"

// Each is a file of this folder, with a function bind_<name>. One may extend the classes of those before it.
#define TENURE_PARTS(X) \
  X(device)             \
  X(stream)             \
  X(batching)           \
  X(awaiting)           \
  X(profiler)           \
  X(memory_resource)    \
  X(buffer)             \
  X(dtypes)             \
  X(arrays_view)        \
  X(arrays_export)      \
  X(view_values)        \
  X(exchange_table)     \
  X(graphics)           \
  X(checkpoint)         \
  X(managed_memory)     \
  X(virtual_memory)     \
  X(batch)              \
  X(sharing)            \
  X(virtual_sharing)    \
  X(launch_config)      \
  X(kernel)             \
  X(object_code)        \
  X(program)            \
  X(program_cache)      \
  X(linker)             \
  X(launch)             \
  X(device_resources)   \
  X(texture)            \
  X(tensor_map)         \
  X(graph_definition)   \
  X(graph_nodes)        \
  X(graph_executable)   \
  X(graph_builder)      \
  X(host_launch)        \
  X(allocation)         \
  X(lifetime)           \
  X(count_bytes)        \
  X(testing)

namespace tenure::python {
#define TENURE_DECLARE(name) void bind_##name(nb::module_& module);
TENURE_PARTS(TENURE_DECLARE)
}  // namespace tenure::python

// Defines PyInit_bindings(), which PyInit__core() wraps.
NB_MODULE(bindings, module) {
  using namespace tenure::python;
  // A daemon thread's objects are alive at exit by right.
  nb::set_leak_warnings(false);
  install_errors();
  install_interpreter();
#define TENURE_BIND(name) bind_##name(module);
  TENURE_PARTS(TENURE_BIND)
}

namespace {

using ExecFunction = int (*)(PyObject*);
constinit ExecFunction g_exec_bindings = nullptr;

// The runtime's threads attach through PyGILState_Ensure(), which knows only the main interpreter. Returns
// true, with an ImportError set, in any other.
bool refuse_subinterpreter() {
  if (PyInterpreterState_Get() == PyInterpreterState_Main()) return false;
  PyErr_SetString(PyExc_ImportError,
                  "tenure does not support subinterpreters, because its threads release objects in the main "
                  "interpreter; import it there");
  return true;
}

int exec_in_main_interpreter(PyObject* module) {
  return refuse_subinterpreter() ? -1 : g_exec_bindings(module);
}

}  // namespace

// The refusal has to come before nanobind's own initialization, which would replace the state that the main
// interpreter uses. From Python 3.13 on, this function always runs in the main interpreter, so the function
// that executes the module checks again.
PyMODINIT_FUNC PyInit__core() {  // NOLINT(bugprone-reserved-identifier): Python chooses the name.
  if (refuse_subinterpreter()) return nullptr;
  PyObject* definition = PyInit_bindings();
  if (definition == nullptr || g_exec_bindings != nullptr) return definition;
  for (auto* slot = reinterpret_cast<PyModuleDef*>(definition)->m_slots; slot->slot != 0; ++slot) {
    if (slot->slot != Py_mod_exec) continue;
    g_exec_bindings = reinterpret_cast<ExecFunction>(slot->value);
    slot->value = reinterpret_cast<void*>(exec_in_main_interpreter);
  }
  return definition;
}
