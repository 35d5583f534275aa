#pragma once

#include "bindings/base/errors.hpp"
#include "tenure/buffer.hpp"

namespace tenure::python {

// A buffer over memory that `owner`, which may be None, keeps valid. If the owner is one of our own objects,
// the buffer keeps the resource behind it too, since a Python reference does not hold off close().
Buffer borrow_from(CUdeviceptr address, std::size_t size, nb::handle owner);

}  // namespace tenure::python
