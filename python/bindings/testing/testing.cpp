#include "tenure/testing.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "bindings/base/convert.hpp"
#include "testing/pending_work.hpp"

namespace tenure::python {

using namespace nb::literals;

namespace {

void bind_gate(nb::module_& module) {
  using testing::Gate;
  nb::class_<Gate>(
      module, "Gate",
      "Holds streams, so that a test can look at work while it is certainly pending.\n\n"
      "It opens at the end of a ``with`` block, and lets a stream go by itself after ``timeout`` seconds.")
      .def(
          "__init__",
          [](Gate* self, double timeout) { new (self) Gate(std::chrono::duration<double>(timeout)); },
          "timeout"_a = 10.0)
      .def(
          "shut", [](Gate& self, StreamLike stream) { self.shut(StreamArgument(stream)); }, "stream"_a,
          "Make later work on ``stream`` wait for open().\n\n"
          "Loading code waits for the whole device, so this first loads every Kernel that exists: get the "
          "kernels\nbefore shutting the gate.")
      .def("open", &Gate::open, "Let every stream go. The gate can be shut again.")
      .def_prop_ro("timed_out", &Gate::timed_out,
                   "Whether it has ever let a stream go because the time was up.")
      .def(
          "__enter__", [](nb::handle self) { return self; }, nb::sig("def __enter__(self) -> typing.Self"))
      .def(
          "__exit__", [](Gate& self, const nb::args&) { self.open(); },
          nb::sig("def __exit__(self, *exception: object) -> None"))
      .def("__repr__", [](const Gate& self) { return self.timed_out() ? "<Gate timed out>" : "<Gate>"; });
}

}  // namespace

void bind_testing(nb::module_& module) {
  bind_gate(module);
  module.def(
      "wait_for_work", [] { detail::wait_for_pending_work(std::chrono::seconds(10)); },
      "Wait for the work that was submitted through Tenure, for ten seconds at most.");
  module.def("error_code", testing::error_code, "The CUresult of that name.");
  // A Fail or a CallCounter is active until it is destroyed. tenure.testing wraps each in a context manager.
  nb::class_<testing::Fail>(module, "Fail", "Fails calls of one driver function while it lives.")
      .def(
          "__init__",
          [](testing::Fail* self, std::string_view function, int error, std::size_t after,
             std::size_t times) { new (self) testing::Fail(function, {error, after, times}); },
          "function"_a, "error"_a, "after"_a, "times"_a)
      .def_prop_ro("failures", &testing::Fail::failures, "How many calls it has failed.");
  nb::class_<testing::CallCounter>(module, "CallCounter", "Counts this thread's driver calls while it lives.")
      .def(nb::init<>())
      .def_prop_ro("counts", &testing::CallCounter::counts, "The calls so far, by the function's name.");
}

}  // namespace tenure::python
