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

constinit Attribute g_nbytes("nbytes");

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
class StreamObjects {
 public:
  const TorchStream* find(CUstream handle, int device) {
    const std::lock_guard lock(mutex_);
    const auto known = streams_.find({handle, device});
    return known != streams_.end() ? &known->second : nullptr;
  }

  const TorchStream& get(CUstream handle, int device) {
    if (const TorchStream* known = find(handle, device)) return *known;
    const auto number = handle == CU_STREAM_LEGACY ? 0 : reinterpret_cast<std::uintptr_t>(handle);
    const nb::handle object = import_from("tenure._torch", "stream_object")(number, device).release();
    const TorchStream stream{object, nb::cast<std::int64_t>(object.attr("stream_id")), device};
    const std::lock_guard lock(mutex_);
    return streams_.try_emplace({handle, device}, stream).first->second;
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<CUstream, int>, TorchStream> streams_;
};

// Returns the stream that torch's allocator has to wait for, for the consumer's work.
const TorchStream& stream_to_record(CUstream current, ArrayConsumer& consumer) {
  auto& objects = immortal<StreamObjects>();
  const int device = *consumer.device();
  if (!consumer.is_on(current, device)) return objects.get(consumer.lasting_stream(false), device);
  consumer.issue_at_once();
  if (const TorchStream* known = objects.find(current, device)) return *known;
  const bool lasts = current == CU_STREAM_LEGACY || is_torchs_own_stream(current, device);
  return objects.get(lasts ? current : consumer.lasting_stream(true), device);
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

bool TorchTensors::protect(nb::handle tensor, Place place, CUstream current, ArrayConsumer& consumer) {
  // During teardown, torch's streams can no longer be made.
  const bool can_record =
      place.device >= 0 && is_allocated_by_torch(tensor) && backend() != Backend::other && !is_finalizing();
  if (consumer.is_capturing()) {
    if (!is_graphs_own(place, consumer)) return false;
    // torch.compile makes such storages for what an earlier graph has left in the same pool.
    if (!can_record) return true;
  } else if (!can_record) {
    const nb::object storage = storage_of(tensor);
    if (!consumer.hold_again(storage.ptr()))
      consumer.hold(array_owner(storage, to_size(g_nbytes.call(storage), "a storage's size")));
    return true;
  }

  if (stream_ == nullptr) stream_ = &stream_to_record(current, consumer);
  record_stream(tensor, *stream_);
  return true;
}

}  // namespace tenure::python
