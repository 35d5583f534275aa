// Offers DLPack's C exchange API on StridedMemoryView. It exports as __dlpack__() does when it is given no
// stream, so the table tells its consumers to work on the legacy default stream.
#include "bindings/base/quick.hpp"
#include "bindings/interop/import.hpp"
#include "interop/dlpack.hpp"

namespace tenure::python {
namespace {

using namespace nb::literals;

// The table's functions report a failure as -1, with a Python exception set.
template <class Action>
int status_of(Action action) noexcept {
  try {
    action();
    return 0;
  } catch (const std::exception&) {
    raise_current_exception();
    return -1;
  }
}

int refuse_allocation(DLTensor* /*prototype*/, DLManagedTensorVersioned** out, void* context,
                      void (*set_error)(void*, const char*, const char*)) {
  *out = nullptr;
  set_error(context, "NotImplementedError",
            "a StridedMemoryView only views memory; allocate a Buffer for it");
  return -1;
}

int export_tensor(void* view, DLManagedTensorVersioned** out) {
  return status_of([&] {
    const nb::object capsule =
        nb::handle(static_cast<PyObject*>(view))
            .attr("__dlpack__")("max_version"_a = nb::make_tuple(DLPACK_MAJOR_VERSION, 0));
    void* tensor = PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned");
    if (tensor == nullptr || PyCapsule_SetName(capsule.ptr(), "used_dltensor_versioned") != 0)
      throw nb::python_error();
    *out = static_cast<DLManagedTensorVersioned*>(tensor);
  });
}

int import_tensor(DLManagedTensorVersioned* tensor, void** out) {
  return status_of([&] { *out = to_new_object(adopt_tensor(tensor)).release().ptr(); });
}

int current_work_stream(DLDeviceType /*type*/, std::int32_t /*device*/, void** out) {
  *out = nullptr;
  return 0;
}

// The optional function that lends a tensor is left out, since a borrower's work would not keep the memory.
constexpr DLPackExchangeAPI kTable{
    .header = {.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION}, .prev_api = nullptr},
    .managed_tensor_allocator = refuse_allocation,
    .managed_tensor_from_py_object_no_sync = export_tensor,
    .managed_tensor_to_py_object_no_sync = import_tensor,
    .dltensor_from_py_object_no_sync = nullptr,
    .current_work_stream = current_work_stream};

}  // namespace

void bind_exchange_table(nb::module_& /*module*/) {
  nb::type<MemoryView>().attr("__dlpack_c_exchange_api__") = nb::capsule(&kTable, "dlpack_exchange_api");
}

}  // namespace tenure::python
