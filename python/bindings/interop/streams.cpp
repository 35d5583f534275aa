#include "bindings/interop/streams.hpp"

#include <cstring>
#include <mutex>
#include <unordered_map>

#include "bindings/base/convert.hpp"
#include "bindings/base/imports.hpp"
#include "interop/export.hpp"
#include "stream/stream.hpp"
#include "stream/wrappers.hpp"

namespace tenure::python {
namespace {

using namespace detail;

// Torch hands out the same few streams of each device over and over.
struct TorchStreams {
  std::mutex mutex;
  std::unordered_map<CUstream, const Stream*> by_handle;
};

CUstream handle_in(nb::handle object, nb::handle attribute) {
  return reinterpret_cast<CUstream>(to_size(nb::getattr(object, attribute), "a stream's handle"));
}

Stream current_of_torch(CUstream handle, int device) {
  const nb::object is_initialized = find_imported("torch.cuda", "is_initialized");
  if (is_initialized.is_none() || device < 0 || !is_true(is_initialized())) return {};
  const Stream* stream = lasting_torch_stream(find_imported("torch.cuda", "current_stream")(device));
  return stream != nullptr && peek<StreamImpl>(*stream).has_handle(handle) ? *stream : Stream();
}

Stream current_of_cupy(CUstream handle, int device) {
  const nb::object get_current_stream = find_imported("cupy.cuda", "get_current_stream");
  if (get_current_stream.is_none()) return {};
  const nb::object stream = get_current_stream(device);
  const bool owns_it = stream.type().is(find_imported("cupy.cuda", "Stream")) &&
                       nb::getattr(stream, "_foreign_stream_ref", nb::none()).is_none();
  if (!owns_it || handle_in(stream, nb::str("ptr")) != handle) return {};
  return Stream::from_handle(handle, own(stream));
}

}  // namespace

const Stream* lasting_torch_stream(nb::handle object) {
  const PyTypeObject* base = Py_TYPE(object.ptr())->tp_base;
  if (base == nullptr || std::strcmp(base->tp_name, "torch._C._CudaStreamBase") != 0) return nullptr;
  // cuda_stream is written in C, and so is quicker than __cuda_stream__.
  static constinit std::atomic<PyObject*> attribute{nullptr};
  if (attribute.load() == nullptr) attribute.store(PyUnicode_InternFromString("cuda_stream"));
  if (attribute.load() == nullptr) throw nb::python_error();
  CUstream handle = handle_in(object, attribute.load());

  auto& streams = immortal<TorchStreams>();
  require_cuda_usable();
  {
    const std::lock_guard lock(streams.mutex);
    const auto known = streams.by_handle.find(handle);
    if (known != streams.by_handle.end()) return known->second;
  }
  // The id of a stream that torch has only borrowed is its handle. The ids of torch's own streams are odd.
  const auto id = nb::cast<std::int64_t>(object.attr("stream_id"));
  if (handle != nullptr && (id % 2 == 0 || id == reinterpret_cast<std::intptr_t>(handle))) return nullptr;
  const Stream* stream = new Stream(handle != nullptr ? wrap_for_good(handle) : Stream::legacy_default());
  const std::lock_guard lock(streams.mutex);
  return streams.by_handle.try_emplace(handle, stream).first->second;
}

Stream wrap_consumer_stream(CUstream handle, int device) {
  if (!is_bare_stream(handle, device)) return {};
  const Stream of_torch = current_of_torch(handle, device);
  return of_torch.is_closed() ? current_of_cupy(handle, device) : of_torch;
}

}  // namespace tenure::python
