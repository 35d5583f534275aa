#include "bindings/interop/torch_tensors.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <mutex>

#include "bindings/base/convert.hpp"
#include "bindings/base/imports.hpp"
#include "bindings/interop/owners.hpp"
#include "bindings/interop/streams.hpp"

namespace tenure::python {
namespace {

using namespace detail;

constinit Attribute g_untyped_storage("untyped_storage");
constinit Attribute g_resizable("resizable");
constinit Attribute g_nbytes("nbytes");
constinit Attribute g_record_stream("record_stream");

enum class Backend : std::uint8_t {
  unknown,
  native,
  asynchronous,  // It follows record_stream(), but has no segments to show.
  other,         // It is the user's, and may ignore record_stream().
};

// Torch's allocator cannot be changed once it has allocated.
Backend backend() {
  static constinit std::atomic<Backend> known{Backend::unknown};
  if (known.load() == Backend::unknown) {
    if (is_finalizing()) return Backend::other;
    const auto name = nb::cast<std::string>(import_from("tenure._torch", "allocator_backend")());
    known.store(name == "native"            ? Backend::native
                : name == "cudaMallocAsync" ? Backend::asynchronous
                                            : Backend::other);
  }
  return known.load();
}

// Torch's objects for streams that are never destroyed. They are never released either.
struct StreamObjects {
  std::mutex mutex;
  std::map<std::pair<CUstream, int>, PyObject*> by_handle_and_device;
};

nb::handle stream_object(CUstream handle, int device) {
  auto& objects = immortal<StreamObjects>();
  {
    const std::lock_guard lock(objects.mutex);
    if (PyObject* known = objects.by_handle_and_device[{handle, device}]) return known;
  }
  const auto number = handle == CU_STREAM_LEGACY ? 0 : reinterpret_cast<std::uintptr_t>(handle);
  PyObject* object = import_from("tenure._torch", "stream_object")(number, device).release().ptr();
  const std::lock_guard lock(objects.mutex);
  return objects.by_handle_and_device[{handle, device}] = object;
}

// The segments of torch's allocator during one capture, in which it frees none.
struct CaptureSegments {
  using Segment = std::tuple<CUdeviceptr, std::size_t, bool>;

  std::optional<bool> is_graphs_own(std::uint64_t capture, CUdeviceptr address) {
    const std::lock_guard lock(mutex);
    if (capture != capture_id) return std::nullopt;
    for (const auto& [start, size, is_own] : segments) {
      if (address - start < size) return is_own;
    }
    return std::nullopt;
  }

  std::mutex mutex;
  std::uint64_t capture_id = 0;
  std::vector<Segment> segments;
};

// True if the memory is in the private pool that torch is capturing into, which lasts as long as the graph.
bool is_graphs_own(TorchTensors::Place place, ArrayConsumer& consumer) {
  const std::optional<std::uint64_t> capture = consumer.foreign_capture_id();
  if (!capture || place.device < 0 || backend() != Backend::native || is_finalizing()) return false;
  auto& known = immortal<CaptureSegments>();
  if (const auto answer = known.is_graphs_own(*capture, place.address)) return *answer;
  auto segments =
      nb::cast<std::vector<CaptureSegments::Segment>>(import_from("tenure._torch", "segments")(place.device));
  {
    const std::lock_guard lock(known.mutex);
    known.capture_id = *capture;
    known.segments.swap(segments);
    // If the memory is in no segment, this spares its next launch another snapshot.
    known.segments.emplace_back(place.address, 1, false);
  }
  return known.is_graphs_own(*capture, place.address).value_or(false);
}

}  // namespace

nb::object storage_of(nb::handle tensor) { return g_untyped_storage.call(tensor); }

bool TorchTensors::protect(nb::handle tensor, Place place, CUstream current, ArrayConsumer& consumer) {
  const nb::object storage = storage_of(tensor);
  // During teardown, torch's streams can no longer be made.
  const bool can_record = place.device >= 0 && g_resizable.call(storage).ptr() == Py_True &&
                          backend() != Backend::other && !is_finalizing();
  if (consumer.is_capturing()) {
    if (!is_graphs_own(place, consumer)) return false;
    // torch.compile makes such storages for what an earlier graph has left in the same pool.
    if (!can_record) return true;
  } else if (!can_record) {
    if (!consumer.hold_again(storage.ptr()))
      consumer.hold(array_owner(storage, to_size(g_nbytes.call(storage), "a storage's size")));
    return true;
  }

  if (!stream_.is_valid()) {
    const int device = *consumer.device();
    const bool is_current = consumer.is_on(current, device);
    if (is_current) consumer.issue_at_once();
    const bool lasts = is_current && (current == CU_STREAM_LEGACY || is_torchs_own_stream(current, device));
    stream_ = stream_object(lasts ? current : consumer.lasting_stream(is_current), device);
  }
  g_record_stream.call(tensor, stream_);
  return true;
}

}  // namespace tenure::python
