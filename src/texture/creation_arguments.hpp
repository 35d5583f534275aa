// A binding's own form of the arguments that a TextureObject or a SurfaceObject was created from.
#pragma once

#include "tenure/handle.hpp"

namespace tenure::detail {

// Makes the texture or surface keep `arguments`. Call it before any other thread has a handle to the object.
void set_creation_arguments(const Handle& object, Owner arguments);
// Returns what set_creation_arguments() was given. Throws if the object is closed.
Owner creation_arguments(const Handle& object);

}  // namespace tenure::detail
