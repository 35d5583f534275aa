#include "tenure/managed_memory.hpp"

#include <nanobind/stl/string.h>

#include "bindings/base/bytes.hpp"
#include "bindings/base/fields.hpp"
#include "bindings/base/imports.hpp"
#include "bindings/memory/buffer.hpp"
#include "bindings/memory/location.hpp"
#include "bindings/memory/memory_resource.hpp"
#include "memory/location.hpp"

namespace tenure::python {
namespace {

// The members are in the order of tenure.typing.ManagedMemoryLocationType.
enum class LocationType : std::uint8_t { device, host, host_numa };

std::optional<Location> preferred_in(nb::handle options) {
  const nb::object given = options.attr("preferred_location");
  const nb::object type = options.attr("preferred_location_type");
  const std::optional<int> id = to_optional_int(given, "preferred_location");
  const auto refuse = [&](const char* expected) {
    return std::invalid_argument(cat("preferred_location must be ", expected, ", got ", repr_of(given)));
  };
  if (type.is_none()) {
    if (!id) return std::nullopt;
    if (*id < -1) throw refuse("a device ordinal (>= 0), -1 for the host, or None");
    return *id == -1 ? Location(Host()) : Location(Device(*id));
  }
  switch (to_enum<LocationType>(type, "ManagedMemoryLocationType")) {
    case LocationType::device:
      if (id.value_or(-1) < 0) throw refuse("a device ordinal (>= 0) for the type 'device'");
      return Device(*id);
    case LocationType::host:
      if (id) throw refuse("None for the type 'host'");
      return Host();
    default:
      if (id.value_or(0) < 0) throw refuse("a NUMA node ID (>= 0) or None for the type 'host_numa'");
      return id ? Host(*id) : detail::host_near(Device());
  }
}

nb::object preferred_by(const ManagedMemoryResource& self) {
  const auto pair = [](LocationType type, nb::handle id) {
    return nb::make_tuple(from_enum(type, "ManagedMemoryLocationType"), id);
  };
  const std::optional<Location> location = self.preferred_location();
  if (!location) return nb::none();
  if (const auto* device = std::get_if<Device>(&*location)) {
    return pair(LocationType::device, nb::int_(device->device_id()));
  }
  const std::optional<int> node = std::get<Host>(*location).numa_id();
  return node ? pair(LocationType::host_numa, nb::int_(*node)) : pair(LocationType::host, nb::none());
}

Location to_target(LocationLike location) {
  if (location.is_none()) throw std::invalid_argument("a location is required: a Device or a Host");
  return to_location(location.object, "location");
}

// Calls a static method of Buffer that makes a buffer, and returns the result as a ManagedBuffer.
template <class... Args>
ManagedBuffer as_managed(const char* method, Args&&... args) {
  return ManagedBuffer(nb::cast<Buffer>(nb::type<Buffer>().attr(method)(std::forward<Args>(args)...)));
}

void bind_managed_buffer(nb::module_& module) {
  nb::class_<ManagedBuffer, Buffer> type(module, "ManagedBuffer",
                                         "A buffer of managed memory, with advice on where its pages go. "
                                         "Only memory from a LegacyManagedMemoryResource takes advice.",
                                         nb::is_weak_referenceable(), buffer_slots());
  refuse_construction(type, "a managed memory resource or ManagedBuffer.from_handle()");
  type.def_static(
          "from_handle",
          [](nb::handle ptr, nb::handle size, nb::handle resource, nb::handle owner, nb::handle stream) {
            return as_managed("from_handle", ptr, size, resource, owner, "stream"_a = stream);
          },
          "ptr"_a.none(), "size"_a, "mr"_a.none() = nb::none(), "owner"_a.none() = nb::none(), nb::kw_only(),
          "stream"_a.none() = nb::none(),
          nb::sig(
              "def from_handle(ptr: typing.SupportsInt | None, size: int, mr: MemoryResource | None = None, "
              "owner: object = None, *, stream: tenure.typing.IsStreamType | None = None) -> ManagedBuffer"),
          "As ``Buffer.from_handle``, for managed memory.")
      .def(
          "__getitem__",
          [](nb::handle self, const nb::slice& range) { return as_managed("__getitem__", self, range); },
          "A view of those bytes, whose pages can have advice of their own.")
      .def_prop_rw(
          "read_mostly", &ManagedBuffer::read_mostly,
          [](const ManagedBuffer& self, nb::handle value) { self.set_read_mostly(is_true(value)); },
          nb::for_setter(nb::sig("def read_mostly(self, value: bool, /) -> None")),
          nb::for_setter(nb::arg("value").none()),
          nb::for_getter("Whether each reader gets a copy of the pages."))
      .def_prop_rw(
          "preferred_location",
          [](const ManagedBuffer& self) { return from_location(self.preferred_location()); },
          [](const ManagedBuffer& self, LocationLike value) {
            self.set_preferred_location(to_optional_location(value.object, "preferred_location"));
          },
          nb::for_getter(nb::sig("def preferred_location(self) -> Device | tenure.Host | None")),
          nb::for_setter(nb::arg("value").none()), nb::for_getter("Where the pages stay when they can."))
      .def_prop_ro(
          "last_prefetch_location",
          [](const ManagedBuffer& self) { return from_location(self.last_prefetch_location()); },
          nb::sig("def last_prefetch_location(self) -> Device | tenure.Host | None"),
          "Where the latest prefetch was to take the pages, if that is the same for all of them.")
      .def_prop_rw(
          "accessed_by",
          [](nb::pointer_and_handle<ManagedBuffer> self) {
            (void)self.p->handle();
            return import_from("tenure._live_sets", "AccessedBy")(self.h);
          },
          [](const ManagedBuffer& self, nb::handle values) {
            std::vector<Location> locations;
            for (const nb::handle value : values)
              locations.push_back(to_location(value, "each of accessed_by"));
            self.set_accessed_by(locations);
          },
          nb::for_getter(nb::sig("def accessed_by(self) -> tenure._live_sets.AccessedBy")),
          nb::for_setter(nb::sig(
              "def accessed_by(self, value: collections.abc.Iterable[Device | tenure.Host], /) -> None")),
          nb::for_getter(
              "A live set of those who have the pages mapped wherever they are: devices, and ``Host()``."))
      .def(
          "prefetch",
          [](const ManagedBuffer& self, LocationLike location, StreamLike stream) {
            self.prefetch(to_target(location), StreamArgument(stream));
          },
          "location"_a.none(), nb::kw_only(), "stream"_a, "Queue a move of the pages to ``location``.")
      .def(
          "discard",
          [](const ManagedBuffer& self, StreamLike stream) { self.discard(StreamArgument(stream)); },
          nb::kw_only(), "stream"_a,
          "Give up the contents in the order of ``stream``, so that they need not be moved.")
      .def(
          "discard_prefetch",
          [](const ManagedBuffer& self, LocationLike location, StreamLike stream) {
            self.discard_prefetch(to_target(location), StreamArgument(stream));
          },
          "location"_a.none(), nb::kw_only(), "stream"_a,
          "Give up the contents, and put fresh pages at ``location``, in the order of ``stream``.");
}

}  // namespace

void bind_managed_memory(nb::module_& module) {
  bind_managed_buffer(module);
  module.def(
      "accessors_of",
      [](const ManagedBuffer& self) {
        nb::list locations;
        for (const Location& location : self.accessed_by()) locations.append(from_location(location));
        return locations;
      },
      nb::sig("def accessors_of(buffer: ManagedBuffer, /) -> list[Device | tenure.Host]"),
      "What accessed_by holds now.");
  using Managed = ManagedMemoryResource;
  bind_handle<Managed, MemoryPool>(
      module, "ManagedMemoryResource",
      "Memory that moves to whoever touches it: from the driver's own pool, or with options, from a new one.")
      .def(
          "__init__",
          [](nb::pointer_and_handle<Managed> self, nb::handle given) {
            if (given.is_none()) return remember_memory_resource(self.h, *new (self.p) Managed);
            const ManagedMemoryResourceOptions options{
                preferred_in(to_options(given, "ManagedMemoryResourceOptions"))};
            remember_memory_resource(self.h, *new (self.p) Managed(options));
          },
          "options"_a.none() = nb::none(),
          nb::sig(
              "def __init__(self, "
              "options: tenure.ManagedMemoryResourceOptions | dict[str, typing.Any] | None = None) -> None"))
      .def(
          "allocate",
          [](Managed& self, IntLike size, StreamLike stream) {
            return ManagedBuffer(self.allocate(to_size(size, "size"), StreamArgument(stream)));
          },
          "size"_a, nb::kw_only(), "stream"_a,
          "A buffer of ``size`` bytes, for use in the order of ``stream``.")
      .def_prop_ro("preferred_location", preferred_by,
                   nb::sig("def preferred_location(self) -> "
                           "tuple[tenure.typing.ManagedMemoryLocationType, int | None] | None"),
                   "The kind of place that its buffers prefer, and that device's or NUMA node's number.");
}

}  // namespace tenure::python
