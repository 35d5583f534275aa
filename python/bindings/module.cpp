#include "bindings/base/errors.hpp"

// Each is a file of this folder, with a function bind_<name>. One may extend the classes of those before it.
#define TENURE_PARTS(X) \
  X(device)             \
  X(stream)             \
  X(memory_resource)    \
  X(buffer)             \
  X(arrays_view)        \
  X(arrays_export)      \
  X(managed_memory)     \
  X(virtual_memory)     \
  X(batch)              \
  X(sharing)            \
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
  X(allocation)         \
  X(lifetime)           \
  X(count_bytes)        \
  X(testing)

namespace tenure::python {
#define TENURE_DECLARE(name) void bind_##name(nb::module_& module);
TENURE_PARTS(TENURE_DECLARE)
}  // namespace tenure::python

NB_MODULE(_core, module) {
  using namespace tenure::python;
  // A daemon thread's objects are alive at exit by right.
  nb::set_leak_warnings(false);
  install_errors();
  install_interpreter();
#define TENURE_BIND(name) bind_##name(module);
  TENURE_PARTS(TENURE_BIND)
}
