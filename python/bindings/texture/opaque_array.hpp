// Arrays in the layout of the texture units, and what the textures' own bindings need of them.
#pragma once

#include "bindings/base/errors.hpp"
#include "tenure/array.hpp"

namespace tenure::python {

inline constexpr const char* kTextureModule = "tenure.texture";

// Calls one of that module's private functions, which check the fields of its options too.
nb::object call_texture_helper(const char* name, nb::handle value);
ArrayFormat to_format(nb::handle value);
nb::object from_format(ArrayFormat format);
unsigned to_channels(nb::handle value);

// A part of bind_texture().
void bind_opaque_arrays(nb::module_& module);

}  // namespace tenure::python
