// The protocols by which other libraries take our memory. See Note [Export] in interop/export.hpp.
#pragma once

#include "bindings/interop/import.hpp"

namespace tenure::python {

// A Buffer as an array of bytes, or a StridedMemoryView as it is.
MemoryView to_memory_view(nb::handle object);

// The slots of Buffer and StridedMemoryView. The second visits what __cuda_array_interface__ has left with a
// Buffer.
int get_buffer(PyObject* self, Py_buffer* view, int flags);
int visit_interface_export(PyObject* self, visitproc visit, void* arg);

}  // namespace tenure::python
