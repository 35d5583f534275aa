// Stream.batch(), and its counters.
#include <nanobind/stl/string.h>

#include <memory>
#include <vector>

#include "bindings/lifetime/resource.hpp"
#include "tenure/stream_batch.hpp"

namespace tenure::python {
namespace {

// A context manager that may be entered again, and by several threads.
struct PythonScope {
  Stream stream;
  BatchOptions options;
  std::vector<std::shared_ptr<BatchScope>> entered;
};

nb::dict direct_by_reason(const BatchCounters& self) {
  nb::dict reasons;
  reasons["stream"] = self.direct.stream;
  reasons["unsuitable"] = self.direct.unsuitable;
  reasons["first_of_kind"] = self.direct.first_of_kind;
  reasons["too_few"] = self.direct.too_few;
  reasons["no_graph"] = self.direct.no_graph;
  reasons["refused"] = self.direct.refused;
  return reasons;
}

std::uint64_t direct(const BatchCounters& self) {
  const auto& [stream, unsuitable, first_of_kind, too_few, no_graph, refused] = self.direct;
  return stream + unsuitable + first_of_kind + too_few + no_graph + refused;
}

void bind_counters(nb::module_& module) {
  nb::class_<BatchCounters>(
      module, "BatchCounters",
      "What became of a stream's launches, fills and copies while it was asked to batch.")
      .def_ro("batched", &BatchCounters::batched, "How many ran in a graph.")
      .def_ro("patched", &BatchCounters::patched, "How many of those needed their node changed first.")
      .def_prop_ro("direct", direct, "How many were given to the driver one by one.")
      .def_prop_ro("direct_by_reason", direct_by_reason,
                   nb::sig("def direct_by_reason(self) -> dict[str, int]"),
                   "The direct ones, by the reason why they were not batched.")
      .def_ro("graphs_built", &BatchCounters::graphs_built, "How many graphs have been instantiated.")
      .def_ro("graphs_launched", &BatchCounters::graphs_launched,
              "How many graph launches the batched ones took.")
      .def_ro("cached_nodes", &BatchCounters::cached_nodes,
              "The nodes of the graphs that the stream remembers now.")
      .def("__repr__", [](const BatchCounters& self) {
        return cat("<BatchCounters batched=", self.batched, " patched=", self.patched,
                   " direct=", direct(self), ">");
      });
}

}  // namespace

void bind_batching(nb::module_& module) {
  bind_counters(module);
  nb::class_<PythonScope>(module, "BatchScope", "What ``Stream.batch()`` returns, for a ``with`` statement.")
      .def(
          "__enter__",
          [](PythonScope& self) {
            auto scope = std::make_shared<BatchScope>(self.stream, self.options);
            self.entered.push_back(std::move(scope));
          },
          nb::lock_self())
      .def(
          "__exit__",
          [](PythonScope& self, nb::handle, nb::handle, nb::handle) {
            if (self.entered.empty()) throw Error("this batch scope has not been entered");
            // Ending the scope releases the interpreter's lock, so the list is changed first.
            const auto scope = std::move(self.entered.back());
            self.entered.pop_back();
          },
          nb::lock_self(), "exc_type"_a.none(), "exc_val"_a.none(), "exc_tb"_a.none());
  extend<Stream>()
      .def(
          "batch", [](const Stream& self, bool will_flush) { return PythonScope{self, {will_flush}}; },
          nb::kw_only(), "will_flush"_a = false,
          "A ``with`` scope in which launches, fills and device copies are held back, and handed to the "
          "driver as "
          "graphs.\n\n"
          "A stream whose handle was read batches only with ``will_flush=True``, a promise to call "
          "``flush()`` or "
          "``address_on()`` before each call of another library.")
      .def("flush", &Stream::flush,
           "Hand the work that batching holds back to the driver, without waiting for it.")
      .def_prop_ro("batch_counters", &Stream::batch_counters,
                   "How many operations were batched, patched and direct, and why.");
}

}  // namespace tenure::python
