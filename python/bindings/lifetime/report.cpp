#include "tenure/lifetime.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "base/text.hpp"
#include "bindings/base/bytes.hpp"
#include "lifetime/snapshot.hpp"
#include "tenure/memory_history.hpp"

namespace tenure::python {
namespace {

using namespace nb::literals;
using detail::Snapshot;

nb::handle g_report;  // This is the class tenure._report.Report.

nb::object to_report(std::vector<ResourceInfo> resources) {
  return resources.empty() ? g_report() : g_report(std::move(resources));
}

template <auto form>
nb::str render(const std::vector<ResourceInfo>& resources) {
  return from_text(form(resources));
}

const char* state_of(const ResourceInfo& info) {
  constexpr std::array kNames{"live", "parked", "cached"};
  return kNames[static_cast<std::size_t>(info.state)];
}

}  // namespace

void bind_lifetime(nb::module_& module) {
  nb::class_<ResourceInfo>(module, "ResourceInfo", "One resource that has not gone back to the driver.")
      .def_ro("id", &ResourceInfo::id, "Distinct among the resources that exist at one time.")
      .def_ro("kind", &ResourceInfo::kind, "Such as 'Buffer' or 'owner'.")
      .def_prop_ro(
          "name", [](const ResourceInfo& self) { return from_text(self.name); }, "Its name, if it has one.")
      .def_ro("bytes", &ResourceInfo::bytes, "The memory that it stands for.")
      .def_prop_ro("state", state_of, "'live', 'parked' behind pending work, or 'cached'.")
      .def_ro("handles", &ResourceInfo::handles, "How many open objects of the user's refer to it.")
      .def_ro("holders", &ResourceInfo::holders, "The ids of the resources that hold it.")
      .def_ro("streams", &ResourceInfo::streams, "The handles of the streams whose pending work uses it.")
      .def_prop_ro(
          "held_by",
          [](const ResourceInfo& self) {
            std::vector<nb::str> holders;
            holders.reserve(self.held_by.size());
            for (const std::string& holder : self.held_by) holders.push_back(from_text(holder));
            return holders;
          },
          "All that holds it, in words.")
      .def_ro("origin", &ResourceInfo::origin, "The line that made it, with TENURE_TRACE=1.")
      .def_ro("frames", &ResourceInfo::frames,
              "That line and up to seven that had called it, the innermost first.")
      .def("__repr__", [](const ResourceInfo& self) {
        return from_text(detail::cat("<", state_of(self), " ", self.kind,
                                     self.name.empty() ? "" : " " + self.name,
                                     self.bytes == 0 ? "" : " of " + detail::byte_size(self.bytes), ">"));
      });

  g_report = nb::object(nb::module_::import_("tenure._report").attr("Report")).release();
  module.def(
      "report", [] { return to_report(report()); }, nb::sig("def report() -> tenure._report.Report"),
      "Every resource that has not gone back to the driver, and what holds each. It waits for nothing.");
  module.def(
      "drain", [] { return to_report(drain()); }, nb::sig("def drain() -> tenure._report.Report"),
      "Release everything that was dropped or closed, waiting for the work that uses it, and empty the "
      "caches.\n\n"
      "Returns what it could not reach: what waits for a capture to end, or for another library's graph.");

  module.def(
      "report_at_peak", [] { return to_report(report_at_peak()); },
      nb::sig("def report_at_peak() -> tenure._report.Report"),
      "The memory that was live when the most was, the largest first. It needs TENURE_TRACE=1.");
  module.def(
      "write_memory_page",
      [](nb::handle path) {
        const std::string page = memory_page();
        nb::module_::import_("pathlib").attr("Path")(path).attr("write_bytes")(
            nb::bytes(page.data(), page.size()));
      },
      "path"_a, nb::sig("def write_memory_page(path: str | os.PathLike[str]) -> None"),
      "Write a self-contained HTML page of memory over time, by name and by line. It needs TENURE_TRACE=1.");

  module.def("to_table", render<to_table>, "The resources as plain text.");
  module.def("to_html", render<to_html>, "The resources as an HTML table.");
  module.def("to_dot", render<to_dot>, "The resources as a graph for Graphviz.");
  nb::class_<Snapshot>(module, "Snapshot",
                       "While it lives, no new resource takes the id of one that exists now.")
      .def("__init__", [](Snapshot* self) { new (self) Snapshot(Snapshot::Purpose::report); })
      .def_prop_ro(
          "ids",
          [](const Snapshot& self) {
            std::vector<std::uintptr_t> ids;
            for (const ResourceInfo& info : self.describe()) {
              if (info.state != ResourceInfo::State::cached) ids.push_back(info.id);
            }
            return ids;
          },
          "Their ids, but for the cached ones, which may come back as new resources.");
}

}  // namespace tenure::python
