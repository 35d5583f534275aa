// What tenure/checkpoint.py is built on.
#include "tenure/checkpoint.hpp"

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include "bindings/base/errors.hpp"

namespace tenure::python {

void bind_checkpoint(nb::module_& module) {
  using checkpoint::Process;
  module
      .def(
          "process_state", [](int pid) { return static_cast<int>(Process(pid).state()); },
          "The number of Process.state.")
      .def(
          "process_restore_thread_id", [](int pid) { return Process(pid).restore_thread_id(); },
          "See Process.restore_thread_id.")
      .def(
          "lock_process",
          [](int pid, unsigned timeout) { Process(pid).lock(std::chrono::milliseconds(timeout)); },
          "See Process.lock().")
      .def(
          "checkpoint_process", [](int pid) { Process(pid).checkpoint(); }, "See Process.checkpoint().")
      .def(
          "restore_process", [](int pid, const checkpoint::GpuMapping& gpus) { Process(pid).restore(gpus); },
          "See Process.restore().")
      .def("unlock_process", [](int pid) { Process(pid).unlock(); }, "See Process.unlock().");
}

}  // namespace tenure::python
