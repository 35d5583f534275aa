#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "bindings/base/convert.hpp"
#include "bindings/base/imports.hpp"
#include "bindings/lifetime/resource.hpp"
#include "device/context.hpp"
#include "tenure/system.hpp"

namespace tenure::python {
namespace {

nb::handle g_devices;  // A dict from each device's number to its only Python object.

// Each open `with device:` block of a thread has one entry in this stack, which restores the earlier context.
struct OpenScope {
  DeviceScope scope;
  OpenScope* outer;
};
constinit thread_local OpenScope* t_scope = nullptr;

void bind_properties(nb::module_& module) {
  nb::class_<DeviceProperties> type(module, "DeviceProperties", "What the driver says of a device.");
  refuse_construction(type, "Device.properties");
#define TENURE_PROPERTY(kind, name, attribute) \
  type.def_prop_ro(#name, &DeviceProperties::name, "The driver's CU_DEVICE_ATTRIBUTE_" #attribute ".");
#include "tenure/device_properties.def"
#undef TENURE_PROPERTY
  type.def("__repr__", [](const DeviceProperties& self) {
    return cat("<DeviceProperties of compute capability ", self.compute_capability_major(), ".",
               self.compute_capability_minor(), " with ", self.multiprocessor_count(), " multiprocessors>");
  });
}

void bind_context(nb::module_& module) {
  auto type = bind_resource<Context>(module, "Context",
                                     "A CUDA context. Closing a primary one only closes this object.");
  refuse_construction(type, "Device.context or Device.create_context()");
  type.def_prop_ro(
          "handle",
          [](const Context& self) {
            return self.is_closed() ? std::nullopt : std::optional(address_of(self.handle()));
          },
          "The CUcontext, or None once closed.")
      .def_prop_ro("is_green", &Context::is_green,
                   "Whether it was made from a part of the device's resources.");
  def_equality(
      type, [](const Context& self) { return address_of(&detail::peek<detail::ContextImpl>(self).state); });
  def_repr(type, [](const Context& self) {
    return cat("handle=", detail::hex(address_of(self.handle())), " device=", self.device().device_id());
  });
}

}  // namespace

nb::object from_device(const Device& device) {
  const nb::object known = g_devices.attr("get")(device.device_id());
  return !known.is_none()
             ? known
             : g_devices.attr("setdefault")(device.device_id(), nb::cast(device, nb::rv_policy::copy));
}

void bind_device(nb::module_& module) {
  bind_properties(module);
  bind_context(module);
  g_devices = nb::dict().release();

  nb::class_<Device> type(
      module, "Device",
      "A GPU: the one with that number, or else that of the current context.\n\n"
      "There is one object for each. ``with device:`` makes it current, and then restores the "
      "earlier context.",
      nb::is_weak_referenceable());
  type.def(nb::new_([](DeviceLike id) { return nb::typed<nb::object, Device>(from_device(to_device(id))); }),
           "device_id"_a.none() = nb::none())
      .def_static(
          "get_all_devices",
          [] {
            nb::list devices;
            for (const Device& device : Device::get_all_devices()) devices.append(from_device(device));
            return nb::tuple(devices);
          },
          nb::sig("def get_all_devices() -> tuple[Device, ...]"), "Every device that the driver offers.")
      .def_prop_ro("device_id", &Device::device_id, "Its number.")
      .def_prop_ro("name", &Device::name, "Its product name.")
      .def_prop_ro("uuid", &Device::uuid, "Its UUID, or that of its MIG instance.")
      .def_prop_ro("pci_bus_id", &Device::pci_bus_id, "Its PCI address.")
      .def_prop_ro("arch", &Device::arch, "The digits of its compute capability, such as '90'.")
      .def_prop_ro("properties", &Device::properties, "Its limits and features.")
      .def_prop_ro("context", &Device::context,
                   "The current context if it is on this device, else the primary one.")
      .def_prop_ro(
          "compute_capability",
          [](const Device& self) {
            const auto [major, minor] = self.compute_capability();
            return import_from("tenure._tuples", "ComputeCapability")(major, minor);
          },
          nb::sig("def compute_capability(self) -> tenure._tuples.ComputeCapability"),
          "Its major and minor version.")
      .def(
          "can_access_peer",
          [](const Device& self, DeviceLike peer) { return self.can_access_peer(to_device(peer)); },
          "peer"_a.none(), "Whether it can reach the memory of another device.")
      .def(
          "set_current",
          [](const Device& self, const Context* context) -> std::optional<Context> {
            if (context != nullptr) return self.set_current(*context);
            self.set_current();
            return std::nullopt;
          },
          "ctx"_a.none() = nb::none(),
          "Make its primary context current on this thread. Given ``ctx``, make that current and return the "
          "one that was.")
      .def(
          "sync",
          [](const Device& self) {
            self.sync();
            run_pending_finalizers();
          },
          "Wait for all work in the context, and release what was waiting for it.")
      .def(
          "__enter__",
          [](nb::pointer_and_handle<Device> self) {
            t_scope = new OpenScope{DeviceScope(*self.p), t_scope};
            return self.h;
          },
          nb::sig("def __enter__(self) -> typing.Self"))
      .def(
          "__exit__",
          [](const Device&, const nb::args&) {
            if (t_scope != nullptr) delete std::exchange(t_scope, t_scope->outer);
          },
          nb::sig("def __exit__(self, *exception: object) -> None"))
      .def(
          "to_system_device",
          [](nb::handle self) { return import_from("tenure.system", "_from_cuda_device")(self); },
          nb::sig("def to_system_device(self) -> tenure.system.Device"),
          "The same device as NVML sees it, for its load, clocks and temperature.")
      .def("__int__", &Device::device_id)
      .def(
          "__reduce__",
          [](const Device& self) {
            return nb::make_tuple(import_from("tenure._pickling", "restore_device"),
                                  nb::make_tuple(self.uuid()));
          },
          nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"))
      .def("__repr__",
           [](const Device& self) { return cat("<Device ", self.device_id(), " (", self.name(), ")>"); });
  def_equality(type, [](const Device& self) { return std::size_t{2} * self.device_id(); });

  module.def(
      "_device_from_uuid",
      [](const std::string& uuid) { return from_device(Device(Device::from_uuid(uuid).device_id())); },
      nb::sig("def _device_from_uuid(uuid: str, /) -> Device"));
  module.def(
      "driver_info",
      [] {
        const DriverInfo info = driver_info();
        return nb::make_tuple(info.path, info.version);
      },
      nb::sig("def driver_info() -> tuple[str, int]"),
      "The path of the driver that is in use, and its CUDA version, such as 13000. Loads it.");
}

}  // namespace tenure::python
