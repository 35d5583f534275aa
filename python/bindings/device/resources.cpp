// Binds green contexts, and the parts of a device that they are made from.
#include "tenure/device_resources.hpp"

#include <nanobind/stl/string.h>

#include "bindings/base/fields.hpp"
#include "bindings/stream/stream.hpp"

namespace tenure::python {
namespace {

inline constexpr auto kContextOptionsName =
    nb::detail::const_name("tenure.ContextOptions | dict[str, typing.Any]");
inline constexpr auto kSMOptionsName =
    nb::detail::const_name("tenure.SMResourceOptions | dict[str, typing.Any]");
inline constexpr auto kWorkqueueOptionsName =
    nb::detail::const_name("tenure.WorkqueueResourceOptions | dict[str, typing.Any]");

std::vector<SMGroup> to_groups(Raw<kSMOptionsName> value) {
  if (value.is_none())
    throw_wrong_type("the options", "SMResourceOptions or a dict of its fields", value.object);
  const auto count = [](nb::handle number, const char* what) {
    return number.is_none() ? 0 : to_unsigned(number, what);
  };
  std::vector<SMGroup> groups;
  for (const nb::handle group : to_options(value.object, "SMResourceOptions").attr("_groups")()) {
    groups.push_back({count(group[0], "count"), count(group[1], "coscheduled_sm_count"),
                      count(group[2], "preferred_coscheduled_sm_count"), is_true(group[3])});
  }
  return groups;
}

nb::tuple split(const SMResource& self, Raw<kSMOptionsName> options, nb::handle dry_run) {
  const auto [groups, remainder] = self.split(to_groups(options), is_true(dry_run));
  nb::list list;
  for (const SMResource& group : groups) list.append(nb::cast(group, nb::rv_policy::copy));
  return nb::make_tuple(list, nb::cast(remainder, nb::rv_policy::copy));
}

void configure(const WorkqueueResource& self, Raw<kWorkqueueOptionsName> value) {
  const nb::object options = to_options(value.object, "WorkqueueResourceOptions");
  WorkqueueResourceOptions result;
  if (const nb::object scope = options.attr("sharing_scope"); !scope.is_none())
    result.sharing_scope = to_enum<WorkqueueSharingScope>(scope, "WorkqueueSharingScopeType");
  if (const nb::object limit = options.attr("concurrency_limit"); !limit.is_none())
    result.concurrency_limit = to_unsigned(limit, "concurrency_limit");
  self.configure(result);
}

Context create_context(const Device& self, Raw<kContextOptionsName> value) {
  ContextOptions options;
  const nb::object resources =
      value.is_none() ? nb::none() : nb::object(to_options(value.object, "ContextOptions").attr("resources"));
  if (resources.is_none()) return self.create_context(options);
  for (const nb::handle resource : resources) {
    if (nb::isinstance<SMResource>(resource)) {
      options.resources.emplace_back(nb::cast<SMResource>(resource));
    } else if (nb::isinstance<WorkqueueResource>(resource)) {
      options.resources.emplace_back(nb::cast<WorkqueueResource>(resource));
    } else {
      throw_wrong_type("each resource", "an SMResource or a WorkqueueResource", resource);
    }
  }
  return self.create_context(options);
}

void bind_sm(nb::module_& module) {
  auto type = bind_handle<SMResource>(module, "SMResource", "A set of a device's multiprocessors.");
  refuse_construction(type, "DeviceResources.sm or SMResource.split()");
  type.def_prop_ro(
          "handle", [](const SMResource& self) { return address_of(self.handle()); },
          "The address of its CUdevResource.")
      .def_prop_ro("sm_count", &SMResource::sm_count, "How many there are.")
      .def_prop_ro("min_partition_size", &SMResource::min_partition_size, "The smallest group of a split.")
      .def_prop_ro("coscheduled_alignment", &SMResource::coscheduled_alignment,
                   "How many are sure to lie in one processing cluster.")
      .def_prop_ro("flags", &SMResource::flags, "The driver's flags for it. Zero before CUDA 13.1.")
      .def("split", split, "options"_a.none(), nb::kw_only(), "dry_run"_a.none() = false,
           nb::sig("def split(self, options: tenure.SMResourceOptions | dict[str, typing.Any], *, "
                   "dry_run: bool = False) -> tuple[list[SMResource], SMResource]"),
           "Disjoint groups, and what is left over. No context can be made from those of a dry run.");
  def_repr(type, [](const SMResource& self) { return cat("sm_count=", self.sm_count()); });
}

void bind_workqueue(nb::module_& module) {
  auto type = bind_handle<WorkqueueResource>(module, "WorkqueueResource",
                                             "How a context's streams share the device's work queues.");
  refuse_construction(type, "DeviceResources.workqueue");
  type.def_prop_ro(
          "handle", [](const WorkqueueResource& self) { return address_of(self.handle()); },
          "The address of its CUdevResource.")
      .def_prop_ro(
          "sharing_scope",
          [](const WorkqueueResource& self) {
            return from_enum(self.sharing_scope(), "WorkqueueSharingScopeType");
          },
          nb::sig("def sharing_scope(self) -> tenure.typing.WorkqueueSharingScopeType"),
          "With which contexts the queues are shared.")
      .def_prop_ro("concurrency_limit", &WorkqueueResource::concurrency_limit,
                   "How many streams are expected to have work at once.")
      .def_prop_ro("device", device_of<WorkqueueResource>, "The device that has the queues.")
      .def("configure", configure, "options"_a,
           "Change it for the contexts that are made from it afterwards.");
  def_repr(type,
           [](const WorkqueueResource& self) { return cat("concurrency_limit=", self.concurrency_limit()); });
}

}  // namespace

void bind_device_resources(nb::module_& module) {
  bind_sm(module);
  bind_workqueue(module);
  auto type = bind_handle<DeviceResources>(module, "DeviceResources",
                                           "What a device has, or what a context may use of it.");
  refuse_construction(type, "the resources of a Device, a Context or a Stream");
  type.def_prop_ro("sm", &DeviceResources::sm, "The multiprocessors.")
      .def_prop_ro("workqueue", &DeviceResources::workqueue, "The work queues. Needs CUDA 13.1.");
  def_repr(type, [](const DeviceResources& self) { return cat("sm_count=", self.sm().sm_count()); });

  extend<Device>()
      .def_prop_ro("resources", &Device::resources, "All that it has.")
      .def("create_context", create_context, "options"_a.none() = nb::none(),
           "A green context, which runs its work on a part of the device. It is not made current.");
  extend<Context>()
      .def_prop_ro("resources", &Context::resources, "What it may use of its device.")
      .def(
          "create_stream",
          [](const Context& self, StreamOptionsLike options) {
            return self.create_stream(to_stream_options(options));
          },
          "options"_a.none() = nb::none(), "A non-blocking stream in this context, which must be green.");
  extend<Stream>().def_prop_ro("resources", &Stream::resources, "What its context may use of the device.");
}

}  // namespace tenure::python
