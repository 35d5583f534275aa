#include "bindings/interop/torch_calls.hpp"

#include <cstring>
#include <memory>

#include "bindings/base/convert.hpp"
#include "bindings/base/imports.hpp"
#include "bindings/interop/attributes.hpp"
#include "platform/shared_library.hpp"

namespace tenure::python {
namespace {

constinit Attribute g_is_neg("is_neg");
constinit Attribute g_record_stream("record_stream");

struct TorchFunctions {
  // This is c10::Stream.
  struct Stream {
    std::int8_t device_type;
    std::int8_t device_index;
    std::int64_t id;
  };
  static constexpr std::int8_t kCuda = 1;

  // Returns the at::Tensor within the Python object, or null if the functions are not to be used.
  void* native(nb::handle tensor) const noexcept {
    if (base == nullptr || PyObject_TypeCheck(tensor.ptr(), base) == 0) return nullptr;
    return reinterpret_cast<std::byte*>(tensor.ptr()) + offset;
  }

  PyTypeObject* base = nullptr;
  std::size_t offset = 0;
  bool (*is_neg)(const void* tensor) = nullptr;
  void (*record_stream)(void* tensor, Stream stream) = nullptr;
};

TorchFunctions find_torch_functions(nb::handle tensor) {
  const auto library = detail::SharedLibrary::find_loaded("libtorch_cuda.so");
  if (!library || is_finalizing()) return {};
  nb::object base = import_from("tenure._torch", "known_tensor_base")(tensor);
  if (base.is_none()) return {};

  TorchFunctions found;
  // at::native::is_neg(const at::Tensor&) and at::native::record_stream_cuda(at::Tensor&, c10::Stream).
  found.is_neg =
      reinterpret_cast<decltype(found.is_neg)>(library.symbol("_ZN2at6native6is_negERKNS_6TensorE"));
  found.record_stream = reinterpret_cast<decltype(found.record_stream)>(
      library.symbol("_ZN2at6native18record_stream_cudaERNS_6TensorEN3c106StreamE"));
  if (found.is_neg == nullptr || found.record_stream == nullptr) return {};

  // An at::Tensor is one pointer, whose value Python shows as _cdata. It may follow a flag.
  const std::uintptr_t expected = to_size(nb::getattr(tensor, "_cdata"), "a tensor's _cdata");
  for (const std::size_t offset : {sizeof(PyObject), sizeof(PyObject) + sizeof(void*)}) {
    std::uintptr_t word = 0;
    std::memcpy(&word, reinterpret_cast<const std::byte*>(tensor.ptr()) + offset, sizeof(word));
    if (word != expected) continue;
    found.offset = offset;
    found.base = reinterpret_cast<PyTypeObject*>(base.release().ptr());
    break;
  }
  return found;
}

// The search runs Python code, which the guard of a static variable must not be held across.
const TorchFunctions& torch_functions(nb::handle tensor) {
  static constinit std::atomic<const TorchFunctions*> known{nullptr};
  const TorchFunctions* functions = known.load();
  if (functions != nullptr) [[likely]]
    return *functions;
  auto found = std::make_unique<TorchFunctions>(find_torch_functions(tensor));
  return known.compare_exchange_strong(functions, found.get()) ? *found.release() : *functions;
}

}  // namespace

bool is_lazily_negated(nb::handle tensor) {
  const TorchFunctions& functions = torch_functions(tensor);
  const void* native = functions.native(tensor);
  return native != nullptr ? functions.is_neg(native) : g_is_neg.call(tensor).ptr() == Py_True;
}

void record_stream(nb::handle tensor, const TorchStream& stream) {
  const TorchFunctions& functions = torch_functions(tensor);
  if (void* native = functions.native(tensor)) {
    functions.record_stream(native,
                            {TorchFunctions::kCuda, static_cast<std::int8_t>(stream.device), stream.id});
  } else {
    g_record_stream.call(tensor, stream.object);
  }
}

}  // namespace tenure::python
