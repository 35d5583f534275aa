#include "tenure/memory_pool.hpp"

#include <nanobind/stl/string.h>

#include "bindings/base/fields.hpp"
#include "bindings/base/imports.hpp"
#include "bindings/memory/location.hpp"
#include "bindings/memory/memory_resource.hpp"

namespace tenure::python {
namespace {

void bind_attributes(nb::module_& module) {
  using Attributes = MemoryPoolAttributes;
  auto attributes = bind_handle<Attributes>(module, "MemoryPoolAttributes",
                                            "A pool's settings and statistics, as they are now.");
  refuse_construction(attributes, "a pool's attributes");
  const auto def_switch = [&](const char* name, auto get, auto set, const char* doc) {
    attributes.def_prop_rw(
        name, get, [set](const Attributes& self, nb::handle value) { (self.*set)(is_true(value)); },
        nb::for_getter(doc), nb::for_setter(nb::arg("value").none()));
  };
  const auto def_peak = [&](const char* name, auto get, auto reset, const char* doc) {
    attributes.def_prop_rw(
        name, get,
        [name, reset](const Attributes& self, nb::handle value) {
          if (!value.equal(nb::int_(0)))
            throw nb::attribute_error(cat(name, " can only be reset, by setting it to 0").c_str());
          (self.*reset)();
        },
        nb::for_getter(doc));
  };
  def_switch("reuse_follow_event_dependencies", &Attributes::reuse_follow_event_dependencies,
             &Attributes::set_reuse_follow_event_dependencies,
             "Whether a stream may reuse what another freed before an event that it waits for.");
  def_switch("reuse_allow_opportunistic", &Attributes::reuse_allow_opportunistic,
             &Attributes::set_reuse_allow_opportunistic,
             "Whether any stream may reuse memory whose free has been carried out.");
  def_switch("reuse_allow_internal_dependencies", &Attributes::reuse_allow_internal_dependencies,
             &Attributes::set_reuse_allow_internal_dependencies,
             "Whether the driver may make a stream wait in order to reuse memory.");
  def_peak("reserved_mem_high", &Attributes::reserved_mem_high, &Attributes::reset_reserved_mem_high,
           "The peak of reserved_mem_current. Set it to 0 to start again.");
  def_peak("used_mem_high", &Attributes::used_mem_high, &Attributes::reset_used_mem_high,
           "The peak of used_mem_current. Set it to 0 to start again.");
  attributes
      .def_prop_rw(
          "release_threshold", &Attributes::release_threshold,
          [](const Attributes& self, IntLike bytes) {
            self.set_release_threshold(to_size(bytes, "release_threshold"));
          },
          nb::for_getter("The bytes that it keeps at a synchronization."))
      .def_prop_ro("reserved_mem_current", &Attributes::reserved_mem_current,
                   "The bytes that it has from the system.")
      .def_prop_ro("used_mem_current", &Attributes::used_mem_current,
                   "The bytes in its live and parked allocations.");
  def_repr(attributes, [](const Attributes& self) {
    return cat("used_mem_current=", self.used_mem_current(),
               " reserved_mem_current=", self.reserved_mem_current());
  });
}

void bind_device_pool(nb::module_& module) {
  bind_handle<DeviceMemoryResource, MemoryPool>(
      module, "DeviceMemoryResource",
      "Device memory: from the device's own pool, or with options, from a new one.")
      .def(
          "__init__",
          [](nb::pointer_and_handle<DeviceMemoryResource> self, DeviceLike id, nb::handle given) {
            if (given.is_none())
              return remember_memory_resource(self.h, *new (self.p) DeviceMemoryResource(to_device(id)));
            const nb::object options = to_options(given, "DeviceMemoryResourceOptions");
            new (self.p) DeviceMemoryResource(to_device(id),
                                              {.ipc_enabled = is_true(options.attr("ipc_enabled")),
                                               .max_size = to_size(options.attr("max_size"), "max_size")});
            remember_memory_resource(self.h, *self.p);
          },
          "device_id"_a.none(), "options"_a.none() = nb::none(),
          nb::sig(
              "def __init__(self, device_id: Device | int | None, "
              "options: tenure.DeviceMemoryResourceOptions | dict[str, typing.Any] | None = None) -> None"))
      .def_prop_rw(
          "peer_accessible_by",
          [](nb::pointer_and_handle<DeviceMemoryResource> self) {
            (void)self.p->handle();
            return import_from("tenure._live_sets", "Peers")(self.h);
          },
          [](const DeviceMemoryResource& self, nb::handle values) {
            self.set_peer_accessible_by(to_peers(values));
          },
          nb::for_getter(nb::sig("def peer_accessible_by(self) -> tenure._live_sets.Peers")),
          nb::for_setter(nb::sig(
              "def peer_accessible_by(self, value: collections.abc.Iterable[Device | int], /) -> None")),
          nb::for_getter("A live set of the other devices that can reach its buffers, old and new."));
  module.def(
      "peers_of",
      [](const DeviceMemoryResource& self) {
        nb::list peers;
        for (const Device& peer : self.peer_accessible_by()) peers.append(from_device(peer));
        return peers;
      },
      nb::sig("def peers_of(pool: DeviceMemoryResource, /) -> list[Device]"),
      "What peer_accessible_by holds now.");
}

void bind_pinned_pool(nb::module_& module) {
  using Pinned = PinnedMemoryResource;
  bind_handle<Pinned, MemoryPool>(module, "PinnedMemoryResource",
                                  "Page-locked host memory in a stream's order: from the driver's own pool, "
                                  "or with options, from a new one.")
      .def(
          "__init__",
          [](nb::pointer_and_handle<Pinned> self, nb::handle given) {
            if (given.is_none()) return remember_memory_resource(self.h, *new (self.p) Pinned);
            const nb::object fields = to_options(given, "PinnedMemoryResourceOptions");
            PinnedMemoryResourceOptions options{.ipc_enabled = is_true(fields.attr("ipc_enabled")),
                                                .max_size = to_size(fields.attr("max_size"), "max_size")};
            options.numa_id = to_optional_int(fields.attr("numa_id"), "numa_id");
            remember_memory_resource(self.h, *new (self.p) Pinned(options));
          },
          "options"_a.none() = nb::none(),
          nb::sig(
              "def __init__(self, "
              "options: tenure.PinnedMemoryResourceOptions | dict[str, typing.Any] | None = None) -> None"))
      .def_prop_ro("numa_id", &Pinned::numa_id,
                   "The NUMA node of its memory, or -1 where the system chooses.");
}

}  // namespace

void bind_memory_pools(nb::module_& module) {
  bind_attributes(module);
  bind_handle<MemoryPool, BuiltinMemoryResource>(module, "MemoryPool",
                                                 "Memory that is allocated and freed in a stream's order.")
      .def_prop_ro("handle", handle_or_zero<MemoryPool>, "The CUmemoryPool, or 0 once closed.")
      .def_prop_ro("is_handle_owned", &MemoryPool::is_handle_owned,
                   "False for the driver's own pool, which never closes.")
      .def_prop_ro("attributes", &MemoryPool::attributes, "Its settings and statistics.")
      .def(
          "trim", [](const MemoryPool& self, IntLike keep) { self.trim(to_size(keep, "min_bytes_to_keep")); },
          "min_bytes_to_keep"_a = 0,
          "Give what is cached or unused back to the system, until the pool has so many bytes.\n\n"
          "It does not wait, so memory that was dropped on a busy stream stays.");
  bind_device_pool(module);
  bind_pinned_pool(module);
}

}  // namespace tenure::python
