// Implements the protocols by which other libraries take our memory. See Note [Export] in interop/export.hpp.
#pragma once

#include "bindings/interop/import.hpp"

namespace tenure::python {

// Views a Buffer as an array of bytes. A StridedMemoryView is returned as it is.
MemoryView to_memory_view(nb::handle object);

// This is the bf_getbuffer slot of Buffer and of StridedMemoryView.
int get_buffer(PyObject* self, Py_buffer* view, int flags);
// Visits the export that __cuda_array_interface__ has left with a Buffer, for the Buffer's tp_traverse.
int visit_interface_export(PyObject* self, visitproc visit, void* arg);

}  // namespace tenure::python
