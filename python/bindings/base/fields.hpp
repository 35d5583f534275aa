// Conversions of the small values that options classes hold and that properties return.
#pragma once

#include <limits>

#include "bindings/base/convert.hpp"
#include "bindings/base/imports.hpp"
#include "bindings/lifetime/resource.hpp"

namespace tenure::python {

inline unsigned to_unsigned(nb::handle value, const char* what) {
  const std::size_t number = to_size(value, what);
  if (number > std::numeric_limits<unsigned>::max())
    throw_out_of_range(cat(what, " is too large, got ", number));
  return number;
}

// Returns the C++ object inside `value`, or raises a TypeError if `value` is not a T.
template <class T>
const T& expect(nb::handle value, const char* what, const char* expected) {
  if (!nb::isinstance<T>(value)) throw_wrong_type(what, expected, value);
  return nb::cast<const T&>(value);
}

// Converts a member of the enum `name` of tenure.typing, or that member's value. The Python enum must list
// its members in the order of the C++ enum.
template <class Enum>
Enum to_enum(nb::handle value, const char* name) {
  const nb::object type = import_from("tenure.typing", name);
  return static_cast<Enum>(nb::cast<int>(nb::list(type).attr("index")(type(value))));
}

template <class Enum>
nb::object from_enum(Enum value, const char* name) {
  const nb::object type = import_from("tenure.typing", name);
  return nb::list(type)[static_cast<std::size_t>(value)];
}

template <class T>
std::uintptr_t handle_or_zero(const T& self) {
  return self.is_closed() ? 0 : address_of(self.handle());
}

template <class T>
nb::typed<nb::object, Device> device_of(const T& self) {
  return nb::typed<nb::object, Device>(from_device(self.device()));
}

}  // namespace tenure::python
