#include "bindings/memory/location.hpp"

#include "bindings/base/imports.hpp"

namespace tenure::python {
namespace {

using namespace nb::literals;

nb::object host_type() { return import_from("tenure._host", "Host"); }

}  // namespace

bool is_location(nb::handle value) {
  return nb::isinstance<Device>(value) || nb::isinstance(value, host_type());
}

Location to_location(nb::handle value, const char* what) {
  if (!is_location(value)) throw_wrong_type(what, "a Device or a Host", value);
  if (nb::isinstance<Device>(value)) return nb::cast<Device>(value);
  if (is_true(value.attr("is_numa_current"))) return Host::numa_current();
  const nb::object node = value.attr("numa_id");
  return node.is_none() ? Host() : Host(nb::cast<int>(node));
}

std::optional<Location> to_optional_location(nb::handle value, const char* what) {
  return value.is_none() ? std::nullopt : std::optional(to_location(value, what));
}

nb::object from_location(const std::optional<Location>& location) {
  if (!location) return nb::none();
  if (const auto* device = std::get_if<Device>(&*location)) return from_device(*device);
  const Host& host = std::get<Host>(*location);
  const std::optional<int> node = host.numa_id();
  return node ? host_type()(*node) : host_type()("is_numa_current"_a = host.is_numa_current());
}

std::vector<Device> to_peers(nb::handle values) {
  std::vector<Device> peers;
  for (const nb::handle value : values) {
    // to_device() would take None for the current device.
    if (value.is_none()) throw_wrong_type("a peer", "a Device or its number", value);
    peers.push_back(to_device({value}));
  }
  return peers;
}

}  // namespace tenure::python
