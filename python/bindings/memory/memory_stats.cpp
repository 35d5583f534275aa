#include "bindings/memory/memory_stats.hpp"

#include <nanobind/stl/string.h>

#include "base/text.hpp"
#include "bindings/memory/memory_resource.hpp"
#include "tenure/memory_stats.hpp"

namespace tenure::python {
namespace {

using namespace nb::literals;
using detail::byte_size;
using detail::cat;

void bind_stats(nb::module_& module) {
  nb::class_<MemoryStats>(module, "MemoryStats",
                          "Bytes that Tenure has allocated, on all devices and on the host together.")
      .def_ro("live", &MemoryStats::live, "Held by an object, a graph or an export.")
      .def_ro("parked", &MemoryStats::parked, "Dropped, and kept for pending work.")
      .def_ro("cached", &MemoryStats::cached, "Dropped, and kept for reuse or for an idle device.")
      .def_ro("reserved", &MemoryStats::reserved,
              "Taken from the system: live, parked, cached, and whatever else the pools have.")
      .def_ro("free", &MemoryStats::free, "What the current device has left, for any process.")
      .def_ro("peak_live", &MemoryStats::peak_live, "The peak of live.")
      .def_ro("peak_parked", &MemoryStats::peak_parked, "The peak of parked.")
      .def_ro("peak_cached", &MemoryStats::peak_cached, "The peak of cached.")
      .def_ro("peak_reserved", &MemoryStats::peak_reserved, "The peak of reserved.")
      .def_ro("lowest_free", &MemoryStats::lowest_free,
              "The least free memory seen, by memory_stats() or when a pool has grown.")
      .def("__repr__", [](const MemoryStats& self) {
        return cat("<MemoryStats live=", byte_size(self.live), ", parked=", byte_size(self.parked),
                   ", cached=", byte_size(self.cached), ", reserved=", byte_size(self.reserved),
                   ", free=", byte_size(self.free), ">");
      });
  module.def("memory_stats", memory_stats, "How much memory is live, parked, cached, reserved and free.");
  module.def("reset_memory_peaks", reset_memory_peaks,
             "Set each peak of memory_stats() to the present value.");
}

void bind_budgets(nb::module_& module) {
  nb::class_<MemoryBudgets>(module, "MemoryBudgets",
                            "The bytes that dropped memory may take, over all streams and kinds of memory.")
      .def_ro("cached", &MemoryBudgets::cached, "Past it, the blocks that were dropped first are freed.")
      .def_ro("parked", &MemoryBudgets::parked,
              "Past it, an allocation waits for older work, for a second at most.")
      .def("__repr__", [](const MemoryBudgets& self) {
        return cat("<MemoryBudgets cached=", byte_size(self.cached), ", parked=", byte_size(self.parked),
                   ">");
      });
  module.def("memory_budgets", memory_budgets,
             "The budgets for dropped memory. Each is at first a sixteenth of the device's memory.");
  module.def(
      "set_memory_budgets",
      [](nb::handle cached, nb::handle parked) {
        MemoryBudgetChanges budgets;
        if (!cached.is_none()) budgets.cached = to_size(cached, "cached");
        if (!parked.is_none()) budgets.parked = to_size(parked, "parked");
        set_memory_budgets(budgets);
      },
      nb::kw_only(), "cached"_a.none() = nb::none(), "parked"_a.none() = nb::none(),
      nb::sig("def set_memory_budgets(*, cached: int | None = None, parked: int | None = None) -> None"),
      "Set the budgets that are given, in bytes. What is cached past the new budget is freed.");
}

}  // namespace

void bind_memory_stats(nb::module_& module) {
  bind_stats(module);
  bind_budgets(module);
}

}  // namespace tenure::python
