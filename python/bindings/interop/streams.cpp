#include "bindings/interop/streams.hpp"

#include <cstring>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "bindings/base/convert.hpp"
#include "bindings/base/imports.hpp"
#include "bindings/interop/attributes.hpp"
#include "interop/consumer.hpp"
#include "interop/export.hpp"
#include "memory/buffer_owners.hpp"
#include "stream/stream.hpp"
#include "stream/wrappers.hpp"

namespace tenure::python {
namespace {

using namespace detail;

// Torch hands out the same few streams of each device over and over.
struct TorchStreams {
  std::mutex mutex;
  std::unordered_map<CUstream, const Stream*> by_handle;
  std::unordered_map<int, const Stream*> defaults;  // By device.
  std::unordered_set<int> devices_with_watched_pool;
};

constinit Attribute g_cuda_stream("cuda_stream");
constinit Attribute g_device_index("device_index");

// Torch's default stream is that of its own device, whichever is current.
const Stream* default_stream_of(nb::handle object) {
  static const Stream& current = *new Stream(Stream::legacy_default());
  int device = -1;
  try {
    device = nb::cast<int>(g_device_index.of(object));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_AttributeError)) throw;
  }
  if (device < 0 || device == ArrayConsumer().device()) return &current;

  auto& streams = immortal<TorchStreams>();
  {
    const std::lock_guard lock(streams.mutex);
    const Stream* known = streams.defaults[device];
    if (known != nullptr && !is_context_lost(*known)) return known;
  }
  const Stream* stream = new Stream(alias_of_named_stream(CU_STREAM_LEGACY, device));
  const std::lock_guard lock(streams.mutex);
  return streams.defaults[device] = stream;
}

const Stream* known_torch_stream(CUstream handle) {
  auto& streams = immortal<TorchStreams>();
  const std::lock_guard lock(streams.mutex);
  const auto known = streams.by_handle.find(handle);
  return known != streams.by_handle.end() ? known->second : nullptr;
}

void watch_torch_pool() {
  const nb::object is_initialized = find_imported("torch.cuda", "is_initialized");
  if (is_initialized.is_none() || is_finalizing() || !is_true(is_initialized())) return;
  const int device = nb::cast<int>(find_imported("torch.cuda", "current_device")());
  auto& streams = immortal<TorchStreams>();
  {
    const std::lock_guard lock(streams.mutex);
    if (streams.devices_with_watched_pool.contains(device)) return;
  }
  for (const nb::handle handle : import_from("tenure._torch", "pool_streams")())
    watch_for_host_copies(reinterpret_cast<CUstream>(to_size(handle, "a stream's handle")));
  const std::lock_guard lock(streams.mutex);
  streams.devices_with_watched_pool.insert(device);
}

CUstream handle_in(nb::handle object, nb::handle attribute) {
  return reinterpret_cast<CUstream>(to_size(nb::getattr(object, attribute), "a stream's handle"));
}

Stream current_of_torch(CUstream handle, int device) {
  const nb::object is_initialized = find_imported("torch.cuda", "is_initialized");
  if (is_initialized.is_none() || device < 0 || !is_true(is_initialized())) return {};
  const Stream* stream = lasting_torch_stream(find_imported("torch.cuda", "current_stream")(device));
  return stream != nullptr && peek<StreamImpl>(*stream).has_handle(handle) ? *stream : Stream();
}

// Returns CuPy's current stream if that object keeps its handle valid, and None otherwise.
nb::object owning_cupy_stream(int device) {
  const nb::object get_current_stream = find_imported("cupy.cuda", "get_current_stream");
  if (get_current_stream.is_none()) return nb::none();
  nb::object stream = get_current_stream(device);
  const bool owns_it = stream.type().is(find_imported("cupy.cuda", "Stream")) &&
                       nb::getattr(stream, "_foreign_stream_ref", nb::none()).is_none();
  return owns_it ? stream : nb::none();
}

Stream current_of_cupy(CUstream handle, int device) {
  const nb::object stream = owning_cupy_stream(device);
  if (stream.is_none() || handle_in(stream, nb::str("ptr")) != handle) return {};
  return Stream::from_handle(handle, own(stream));
}

}  // namespace

const Stream* lasting_torch_stream(nb::handle object) {
  const PyTypeObject* base = Py_TYPE(object.ptr())->tp_base;
  if (base == nullptr || std::strcmp(base->tp_name, "torch._C._CudaStreamBase") != 0) return nullptr;
  // cuda_stream is written in C, and so is quicker than __cuda_stream__.
  const auto handle = reinterpret_cast<CUstream>(to_size(g_cuda_stream.of(object), "a stream's handle"));
  require_cuda_usable();
  if (handle == nullptr) return default_stream_of(object);
  if (const Stream* known = known_torch_stream(handle)) return known;

  // The id of a stream that torch has only borrowed is its handle. The ids of torch's own streams are odd.
  const auto id = nb::cast<std::int64_t>(object.attr("stream_id"));
  if (id % 2 == 0 || id == reinterpret_cast<std::intptr_t>(handle)) return nullptr;
  const Stream* stream = new Stream(wrap_for_good(handle));
  auto& streams = immortal<TorchStreams>();
  const std::lock_guard lock(streams.mutex);
  return streams.by_handle.try_emplace(handle, stream).first->second;
}

bool is_torchs_own_stream(CUstream handle, int device) {
  return known_torch_stream(handle) != nullptr || !current_of_torch(handle, device).is_closed();
}

void prepare_for_host_copies(StridedView& view) {
  if (view.residence().kind != Residence::Kind::pinned || view.size() == 0) return;
  watch_torch_pool();
  const std::optional<int> device = ArrayConsumer().device();
  const nb::object stream = device ? owning_cupy_stream(*device) : nb::none();
  CUstream handle = stream.is_none() ? nullptr : handle_in(stream, nb::str("ptr"));
  expect_host_copies(view.buffer());
  if (handle == nullptr || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) return;

  // The stream stays known for as long as the export keeps this buffer.
  const Buffer& memory = view.buffer();
  const Buffer keeper = Buffer::from_handle(memory.as_argument().integer, memory.size(), memory);
  keep_owner(keeper, is_bare_stream(handle, *device) ? Stream::from_handle(handle, own(stream))
                                                     : alias_of_named_stream(handle, *device));
  view = StridedView(keeper, view.layout(), view.residence());
}

Stream wrap_consumer_stream(CUstream handle, int device) {
  if (!is_bare_stream(handle, device)) return {};
  const Stream of_torch = current_of_torch(handle, device);
  return of_torch.is_closed() ? current_of_cupy(handle, device) : of_torch;
}

}  // namespace tenure::python
