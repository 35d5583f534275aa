#pragma once

#include "bindings/base/errors.hpp"
#include "interop/held_arrays.hpp"
#include "tenure/buffer.hpp"

namespace tenure::python {

// A buffer over memory that `owner`, which may be None, keeps valid. If the owner is one of our own objects,
// the buffer keeps the resource behind it too, since a Python reference does not hold off close().
Buffer borrow_from(CUdeviceptr address, std::size_t size, nb::handle owner);
// Takes a reference to an object that keeps that many bytes of another library's memory.
detail::ArrayOwner array_owner(nb::handle object, std::size_t bytes);

}  // namespace tenure::python
