// Reads CuPy's arrays through their attributes, which is several times quicker than DLPack.
#pragma once

#include <optional>

#include "bindings/base/errors.hpp"
#include "bindings/interop/attributes.hpp"
#include "interop/consumer.hpp"
#include "tenure/data_type.hpp"

namespace tenure::python {

inline bool is_cupy_array(nb::handle object) noexcept {
  return derives_from(object, "cupy._core.core._ndarray_base");
}

// Returns the array's MemoryPointer, which is the `pointer` of the functions below.
nb::object cupy_pointer(nb::handle array);
// Returns the address of an array that is on `device`, and dense in C's or Fortran's order. Returns zero for
// any other.
CUdeviceptr plain_cupy_address(nb::handle array, nb::handle pointer, int device);
// Returns the type of the elements, if they are plain numbers.
std::optional<DataType> plain_cupy_type(nb::handle array);
// Holds the block of memory that the array is in. CuPy's pool reuses a block in the order of the stream that
// allocated it, which we cannot know, so that is needed on CuPy's current stream too.
void hold_cupy_memory(nb::handle pointer, detail::ArrayConsumer& consumer);
CUstream current_cupy_stream(int device);

}  // namespace tenure::python
