#include "bindings/interop/cupy_arrays.hpp"

#include "bindings/base/convert.hpp"
#include "bindings/base/imports.hpp"
#include "bindings/interop/owners.hpp"

namespace tenure::python {
namespace {

constinit Attribute g_c_contiguous("_c_contiguous");
constinit Attribute g_f_contiguous("_f_contiguous");
constinit Attribute g_data("data");
constinit Attribute g_device_id("device_id");
constinit Attribute g_dtype("dtype");
constinit Attribute g_itemsize("itemsize");
constinit Attribute g_kind("kind");
constinit Attribute g_mem("mem");
constinit Attribute g_ptr("ptr");
constinit Attribute g_size("size");

}  // namespace

nb::object cupy_pointer(nb::handle array) { return g_data.of(array); }

CUdeviceptr plain_cupy_address(nb::handle array, nb::handle pointer, int device) {
  if (g_c_contiguous.of(array).ptr() != Py_True && g_f_contiguous.of(array).ptr() != Py_True) return 0;
  return nb::cast<int>(g_device_id.of(pointer)) == device ? nb::cast<CUdeviceptr>(g_ptr.of(pointer)) : 0;
}

std::optional<DataType> plain_cupy_type(nb::handle array) {
  const nb::object dtype = g_dtype.of(array);
  const auto of_code = [&](DataType::Code code) {
    return DataType{code, static_cast<std::uint8_t>(8 * nb::cast<int>(g_itemsize.of(dtype)))};
  };
  switch (*nb::str(g_kind.of(dtype)).c_str()) {
    case 'i': return of_code(DataType::Code::signed_integer);
    case 'u': return of_code(DataType::Code::unsigned_integer);
    case 'f': return of_code(DataType::Code::floating);
    case 'c': return of_code(DataType::Code::complex);
    case 'b': return of_code(DataType::Code::boolean);
    default: return std::nullopt;
  }
}

void hold_cupy_memory(nb::handle pointer, detail::ArrayConsumer& consumer) {
  const nb::object memory = g_mem.of(pointer);
  if (!consumer.hold_again(memory.ptr()))
    consumer.hold(array_owner(memory, to_size(g_size.of(memory), "the size of an array's memory")));
}

CUstream current_cupy_stream(int device) {
  // The function is never released.
  static constinit std::atomic<PyObject*> get_current_stream{nullptr};
  if (get_current_stream.load() == nullptr) {
    nb::object found = find_imported("cupy.cuda", "get_current_stream");
    if (found.is_none()) throw Error("cannot find CuPy's current stream, since cupy.cuda is not loaded");
    get_current_stream.store(found.release().ptr());
  }
  const auto handle = nb::cast<std::uintptr_t>(g_ptr.of(nb::handle(get_current_stream.load())(device)));
  return handle != 0 ? reinterpret_cast<CUstream>(handle) : CU_STREAM_LEGACY;
}

}  // namespace tenure::python
