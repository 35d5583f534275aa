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
constinit Attribute g_resizable("resizable");
constinit Attribute g_untyped_storage("untyped_storage");

// A TensorImpl points to its StorageImpl, which has the memory's address and deleter. These count words.
constexpr std::size_t kStorageInTensor = 2;
constexpr std::size_t kAddressInStorage = 2;
constexpr std::size_t kDeleterInStorage = 3;
constexpr std::size_t kContextInStorage =
    4;  // The deleter's argument, which for the allocator is the address.
// The deleter of torch's allocator. It stays zero unless those positions have been confirmed.
constinit std::atomic<std::uintptr_t> g_allocators_deleter{0};

std::uintptr_t word_of(std::uintptr_t object, std::size_t index) noexcept {
  std::uintptr_t word = 0;
  std::memcpy(&word, reinterpret_cast<const std::uintptr_t*>(object) + index, sizeof(word));
  return word;
}

std::uintptr_t native_storage(const void* native_tensor) noexcept {
  return word_of(word_of(reinterpret_cast<std::uintptr_t>(native_tensor), 0), kStorageInTensor);
}

std::uintptr_t native_object(nb::handle object) {
  return to_size(nb::getattr(object, "_cdata"), "torch's _cdata");
}

// `storage` is the tensor's, and torch has allocated it.
void learn_allocators_deleter(const void* native_tensor, nb::handle storage) {
  const std::uintptr_t address = to_size(storage.attr("data_ptr")(), "a storage's address");
  const std::uintptr_t native = native_object(storage);
  if (address != 0 && native_storage(native_tensor) == native &&
      word_of(native, kAddressInStorage) == address && word_of(native, kContextInStorage) == address)
    g_allocators_deleter.store(word_of(native, kDeleterInStorage));
}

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
  const std::uintptr_t expected = native_object(tensor);
  for (const std::size_t offset : {sizeof(PyObject), sizeof(PyObject) + sizeof(void*)}) {
    if (word_of(reinterpret_cast<std::uintptr_t>(tensor.ptr()) + offset, 0) != expected) continue;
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

nb::object storage_of(nb::handle tensor) { return g_untyped_storage.call(tensor); }

bool is_allocated_by_torch(nb::handle tensor) {
  const void* native = torch_functions(tensor).native(tensor);
  if (const std::uintptr_t deleter = g_allocators_deleter.load(); native != nullptr && deleter != 0) {
    const std::uintptr_t storage = native_storage(native);
    if (storage != 0 && word_of(storage, kDeleterInStorage) == deleter) return true;
  }
  const nb::object storage = storage_of(tensor);
  if (g_resizable.call(storage).ptr() != Py_True) return false;
  if (native != nullptr) learn_allocators_deleter(native, storage);
  return true;
}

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
