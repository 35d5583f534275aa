// Converts between element types and the names that the protocols and libraries have for them.
#pragma once

#include <string>
#include <string_view>

#include "bindings/base/errors.hpp"
#include "tenure/strided_view.hpp"

namespace tenure::python {

struct ElementType {
  DataType type;
  nb::object dtype;  // This is NumPy's dtype, where `type` alone does not describe the elements.
};

// Converts a name such as "bfloat16", a torch dtype, or anything else that numpy.dtype() takes. Only the last
// kind of value imports NumPy.
ElementType to_element_type(nb::handle value);
nb::object to_numpy_dtype(DataType type);
// Returns a name such as "float32", or an empty string if the type has no name.
std::string_view name_of(DataType type);

// These functions convert the type strings of the array interfaces, such as "<f4". A string for which DLPack
// has no code becomes an opaque type, and a type without a string becomes "|V" and its size.
DataType parse_typestr(std::string_view typestr);
std::string typestr_of(DataType type);
// Returns the buffer protocol's format, such as "f", or null if the protocol has none for the type.
const char* format_of(DataType type);

}  // namespace tenure::python
