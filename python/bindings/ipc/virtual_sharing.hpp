#pragma once

#include "bindings/base/convert.hpp"
#include "tenure/virtual_memory.hpp"

namespace tenure::python {

// Does the work of Buffer.from_ipc_descriptor() for a VirtualMemoryResource.
nb::object import_virtual_buffer(const VirtualMemoryResource& resource, nb::handle descriptor,
                                 StreamLike stream);

}  // namespace tenure::python
