// Binds what NVIDIA's profilers show: NVTX ranges, which tenure/_profiler.py wraps, and the names of streams.
#include "platform/profiler.hpp"

#include "bindings/base/bytes.hpp"
#include "bindings/lifetime/resource.hpp"
#include "tenure/stream.hpp"

namespace tenure::python {

void bind_profiler(nb::module_& module) {
  module.def(
      "_push_range", [](const nb::str& name) { detail::push_profiler_range(str_of(name).c_str()); },
      "Open an NVTX range on this thread.");
  module.def("_pop_range", detail::pop_profiler_range, "Close this thread's innermost NVTX range.");
  extend<Stream>().def_prop_ro(
      "name", [](const Stream& self) { return from_path(self.name()); },
      "The name that it was created with, or an empty string.");
}

}  // namespace tenure::python
