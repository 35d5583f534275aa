// Converts the places where memory lies, and from which it is reached.
#pragma once

#include <optional>
#include <vector>

#include "bindings/base/convert.hpp"
#include "tenure/location.hpp"

namespace tenure::python {

inline constexpr auto kLocationName = nb::detail::const_name("Device | tenure.Host");
using LocationLike = Raw<kLocationName>;

bool is_location(nb::handle value);
// Converts a Device or a Host. `what` names the value in errors.
Location to_location(nb::handle value, const char* what);
std::optional<Location> to_optional_location(nb::handle value, const char* what);
nb::object from_location(const std::optional<Location>& location);
// Converts an iterable of Devices or of their numbers.
std::vector<Device> to_peers(nb::handle values);

}  // namespace tenure::python
