#include "tenure/virtual_memory.hpp"

#include <nanobind/stl/optional.h>

#include "bindings/base/fields.hpp"
#include "bindings/base/imports.hpp"
#include "bindings/memory/buffer.hpp"
#include "bindings/memory/memory_resource.hpp"

namespace tenure::python {
namespace {

using Options = VirtualMemoryResourceOptions;
using Virtual = VirtualMemoryResource;

inline constexpr auto kConfigName =
    nb::detail::const_name("tenure.VirtualMemoryResourceOptions | dict[str, typing.Any]");
using ConfigLike = Raw<kConfigName>;

// Python uses None in place of the C++ enum's last member, `none`.
template <class Enum>
Enum to_enum_or_none(nb::handle value, const char* name) {
  return value.is_none() ? Enum::none : to_enum<Enum>(value, name);
}

template <class Enum>
nb::object from_enum_or_none(Enum value, const char* name) {
  return value == Enum::none ? nb::none() : from_enum(value, name);
}

Options to_config(ConfigLike given) {
  const nb::object config = to_options(given.object, "VirtualMemoryResourceOptions");
  const auto access = [&](const char* field) {
    return to_enum_or_none<VirtualMemoryAccessType>(config.attr(field), "VirtualMemoryAccessType");
  };
  std::vector<int> peers;
  for (const nb::handle peer : config.attr("peers")) peers.push_back(to_device({peer}).device_id());
  return {.allocation_type = to_enum<VirtualMemoryAllocationType>(config.attr("allocation_type"),
                                                                  "VirtualMemoryAllocationType"),
          .location_type =
              to_enum<VirtualMemoryLocationType>(config.attr("location_type"), "VirtualMemoryLocationType"),
          .handle_type =
              to_enum_or_none<VirtualMemoryHandleType>(config.attr("handle_type"), "VirtualMemoryHandleType"),
          .granularity = to_enum<VirtualMemoryGranularityType>(config.attr("granularity"),
                                                               "VirtualMemoryGranularityType"),
          .gpu_direct_rdma = is_true(config.attr("gpu_direct_rdma")),
          .addr_hint = to_address(config.attr("addr_hint"), "addr_hint"),
          .addr_align = to_address(config.attr("addr_align"), "addr_align"),
          .peers = std::move(peers),
          .self_access = access("self_access"),
          .peer_access = access("peer_access"),
          .numa_id = to_optional_int(config.attr("numa_id"), "numa_id")};
}

nb::object config_of(const Virtual& self) {
  const Options config = self.config();
  nb::list peers;
  for (const int peer : config.peers) peers.append(peer);
  return import_from("tenure", "VirtualMemoryResourceOptions")(
      from_enum(config.allocation_type, "VirtualMemoryAllocationType"),
      from_enum(config.location_type, "VirtualMemoryLocationType"),
      from_enum_or_none(config.handle_type, "VirtualMemoryHandleType"),
      from_enum(config.granularity, "VirtualMemoryGranularityType"), config.gpu_direct_rdma, config.addr_hint,
      config.addr_align == 0 ? nb::none() : nb::cast(config.addr_align), nb::tuple(peers),
      from_enum_or_none(config.self_access, "VirtualMemoryAccessType"),
      from_enum_or_none(config.peer_access, "VirtualMemoryAccessType"), config.numa_id);
}

nb::object modify(const Virtual& self, nb::handle given, IntLike new_size, ConfigLike config) {
  const auto& buffer = expect<Buffer>(given, "buf", "a Buffer");
  if (!buffer.is_closed()) {
    const auto source = std::dynamic_pointer_cast<Virtual>(buffer.memory_resource());
    if (!source || *source != self)
      throw_python_error("KindError", "only a whole buffer of this VirtualMemoryResource can be modified");
  }
  const std::size_t size = to_size(new_size, "new_size");
  Buffer grown = config.is_none() ? self.modify_allocation(buffer, size)
                                  : self.modify_allocation(buffer, size, to_config(config));
  return identity(grown) == identity(buffer) ? nb::borrow(given)
                                             : nb::cast(VirtualMemoryBuffer(std::move(grown)));
}

// The devices go as Device objects, which are pickled by UUID.
nb::tuple reduce_resource(nb::pointer_and_handle<Virtual> self) {
  const nb::object config = config_of(*self.p);
  nb::list peers;
  for (const int peer : self.p->config().peers) peers.append(from_device(Device(peer)));
  config.attr("peers") = nb::tuple(peers);
  return nb::make_tuple(self.h.type(), nb::make_tuple(from_device(self.p->device()), config),
                        nb::getattr(self.h, "__dict__", nb::none()));
}

}  // namespace

void bind_virtual_memory(nb::module_& module) {
  const nb::class_<VirtualMemoryBuffer, Buffer> buffer(
      module, "VirtualMemoryBuffer",
      "A buffer of a VirtualMemoryResource, which can grow and be shared with other processes.",
      nb::is_weak_referenceable(), buffer_slots());
  refuse_construction(buffer, "a VirtualMemoryResource");
  auto type = bind_handle<Virtual, BuiltinMemoryResource>(
      module, "VirtualMemoryResource",
      "Buffers that can grow without a copy, from the driver's virtual memory.");
  def_unordered_allocation<Virtual, VirtualMemoryBuffer>(type);
  type.def(
          "__init__",
          [](nb::pointer_and_handle<Virtual> self, DeviceLike id, ConfigLike config) {
            remember_memory_resource(self.h, *new (self.p) Virtual(to_device(id), to_config(config)));
          },
          "device_id"_a.none(), "config"_a.none() = nb::none())
      .def_prop_ro("config", config_of, nb::sig("def config(self) -> tenure.VirtualMemoryResourceOptions"),
                   "A copy of its options.")
      .def("__reduce__", reduce_resource, nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"))
      .def_prop_ro(
          "is_ipc_enabled", &Virtual::is_ipc_enabled,
          "Whether its buffers can be shared: they are on a device, with a handle type that Linux has.")
      .def_prop_ro(
          "device",
          [](const Virtual& self) {
            return self.device_id() < 0 ? nb::none() : from_device(Device(self.device_id()));
          },
          nb::sig("def device(self) -> Device | None"),
          "The device that its memory is on, or None for the host.")
      .def("modify_allocation", modify, "buf"_a.none(), "new_size"_a, "config"_a.none() = nb::none(),
           nb::sig("def modify_allocation(self, buf: Buffer, new_size: int, "
                   "config: tenure.VirtualMemoryResourceOptions | dict[str, typing.Any] | None = None) "
                   "-> VirtualMemoryBuffer"),
           "Grow ``buf`` to ``new_size`` bytes, if it is smaller, and return it. ``config`` becomes the "
           "resource's.\n\n"
           "Where the addresses after it are taken, ``buf`` is closed, and the result has the same memory\n"
           "at a new address. The old one stays good for the work, slices and exports that use it.\n"
           "A failure changes nothing.");
}

}  // namespace tenure::python
