#include "stream/capture.hpp"

#include <mutex>
#include <unordered_map>

#include "lifetime/user_object.hpp"

namespace tenure::detail {
namespace {

struct Captures {
  std::mutex mutex;
  std::unordered_map<cuuint64_t, Capture*> by_id;
};

// Another library's capture. One user object keeps what all our operations in it use.
class ForeignCapture final : public UserObjectHold, public Capture {
 public:
  ForeignCapture() : Capture(static_cast<Resource&>(*this)) {}

  void keep_for_graph(CUstream /*stream*/, std::span<Resource*> resources) override { keep_holds(resources); }

 private:
  void release() override {
    unregister_id();
    UserObjectHold::release();
  }
};

}  // namespace

void throw_capture_invalidated(const char* call) {
  throw_cuda_error(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, call,
                   "an earlier error has invalidated this stream's capture; end it and begin again");
}

Capture& Capture::of(CUstream stream, Hold<Resource>& hold) {
  CUstreamCaptureStatus status{};
  cuuint64_t id = 0;
  CUgraph graph = nullptr;
  cu::StreamGetCaptureInfo(stream, &status, &id, &graph, nullptr, nullptr, nullptr);
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) throw_capture_invalidated(cu::StreamGetCaptureInfo.name());
  {
    auto& captures = immortal<Captures>();
    const std::lock_guard lock(captures.mutex);
    const auto known = captures.by_id.find(id);
    if (known != captures.by_id.end()) {
      hold = Hold<Resource>::if_alive(&known->second->self_);
      if (hold) return *known->second;
    }
  }
  auto made = make<ForeignCapture>();
  ForeignCapture& foreign = *made;
  hold = std::move(made);
  foreign.attach_to(graph);
  static_cast<Capture&>(foreign).register_id(id);
  return foreign;
}

void Capture::register_id(cuuint64_t capture_id) {
  auto& captures = immortal<Captures>();
  const std::lock_guard lock(captures.mutex);
  captures.by_id[id_ = capture_id] = this;
}

void Capture::unregister_id() noexcept {
  auto& captures = immortal<Captures>();
  const std::lock_guard lock(captures.mutex);
  const auto known = captures.by_id.find(id_);
  if (known != captures.by_id.end() && known->second == this) captures.by_id.erase(known);
}

}  // namespace tenure::detail
