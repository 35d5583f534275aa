// Binds arrays in the layout of the texture units, and declares the conversions that the bindings of textures
// share.
#pragma once

#include "bindings/base/errors.hpp"
#include "tenure/array.hpp"

namespace tenure::python {

inline constexpr const char* kTextureModule = "tenure.texture";

// Calls a private function of tenure.texture. The options classes check their fields with the same functions.
nb::object call_texture_helper(const char* name, nb::handle value);
ArrayFormat to_format(nb::handle value);
nb::object from_format(ArrayFormat format);
unsigned to_channels(nb::handle value);

// Only bind_texture() calls this.
void bind_opaque_arrays(nb::module_& module);

}  // namespace tenure::python
