#include "tenure/host_launch.hpp"

#include "bindings/graph/graph.hpp"

namespace tenure::python {

void bind_host_launch(nb::module_& module) {
  module.def(
      "host_launch",
      [](StreamLike stream, CallbackLike fn, nb::handle user_data) {
        if (nb::isinstance<GraphBuilder>(stream.object))
          return nb::cast<const GraphBuilder&>(stream.object).callback(to_callback(fn, user_data));
        const StreamArgument target(stream);
        host_launch(target, to_callback(fn, user_data));
      },
      "stream"_a, "fn"_a, nb::kw_only(), "user_data"_a.none() = nb::none(),
      "Call ``fn`` on a thread of the driver's once earlier work has ended. Later work waits for it.\n\n"
      "``fn`` is a callable without arguments, or a ctypes ``CUhostFn``. That gets ``user_data``: an "
      "address,\n"
      "or a copy of some bytes. It may drop and close anything, but not call CUDA.");
  module.def("_host_copy_address", [] { return reinterpret_cast<std::uintptr_t>(&host_copy_fn); });
}

}  // namespace tenure::python
