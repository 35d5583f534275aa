// The names that the protocols and libraries have for types of elements.
#pragma once

#include <string>
#include <string_view>

#include "bindings/base/errors.hpp"
#include "tenure/strided_view.hpp"

namespace tenure::python {

struct ElementType {
  DataType type;
  nb::object dtype;  // NumPy's, where `type` does not say it all.
};

// From a name such as "bfloat16", a dtype of torch's, or whatever numpy.dtype() takes. Only the last imports
// NumPy.
ElementType to_element_type(nb::handle value);
nb::object to_numpy_dtype(DataType type);
// Such as "float32". Empty for a type without one.
std::string_view name_of(DataType type);

// As in the array interfaces: "<f4". What DLPack has no number for is opaque, and the other way round "|V".
DataType parse_typestr(std::string_view typestr);
std::string typestr_of(DataType type);
// As in the buffer protocol: "f". Null where that has none.
const char* format_of(DataType type);

}  // namespace tenure::python
