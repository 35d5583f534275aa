#include "stream/capture.hpp"

#include <mutex>
#include <unordered_map>

#include "lifetime/reaper.hpp"

namespace tenure::detail {
namespace {

struct Captures {
  SpinLock lock;
  std::unordered_map<cuuint64_t, Capture*> by_id;
};

constinit std::atomic<std::size_t> g_loans{0};

// What one user object holds. For a capture, it serves all our operations in it.
class Loan final : public Capture {
 public:
  Loan() : Capture(nullptr, 0) { g_loans.fetch_add(1); }
  const char* kind() const noexcept override { return kLentKind.data(); }

  void own(CUstream /*stream*/, std::span<Resource*> resources) override {
    for (Resource* resource : resources) keep(*resource);
  }

  CUuserObject attach_to(CUgraph graph) {
    CUuserObject object = nullptr;
    Hold<Resource> hold(*this);
    cu::UserObjectCreate(&object, hold.get(), &returned, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    hold.leak();
    const CUresult code = cu::GraphRetainUserObject.attempt(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
    if (code != CUDA_SUCCESS) (void)cu::UserObjectRelease.attempt(object, 1);
    cu::GraphRetainUserObject.check(code);
    return object;
  }

 private:
  // On a thread of the driver's, or inside a call to it.
  static void returned(void* loan) {
    Reaper::drop_later(Hold<Resource>::adopt(static_cast<Resource*>(loan)));
  }

  void release() override {
    sign_off();
    g_loans.fetch_sub(1);
  }
};

}  // namespace

void throw_capture_invalidated(const DriverFunction& function) {
  throw_cuda_error(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, function.name(),
                   "an earlier error has invalidated this stream's capture; end it and begin again");
}

Hold<Capture> Capture::of(CUstream stream) {
  CUstreamCaptureStatus status{};
  cuuint64_t id = 0;
  CUgraph graph = nullptr;
  cu::StreamGetCaptureInfo(stream, &status, &id, &graph, nullptr, nullptr, nullptr);
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) throw_capture_invalidated(cu::StreamGetCaptureInfo);
  {
    auto& captures = immortal<Captures>();
    const std::lock_guard lock(captures.lock);
    const auto known = captures.by_id.find(id);
    if (known != captures.by_id.end() && known->second->try_hold_alive())
      return Hold<Capture>::adopt(known->second);
  }
  auto loan = make<Loan>();
  loan->attach_to(graph);
  loan->sign_on(id);
  return loan;
}

void Capture::sign_on(cuuint64_t capture_id) {
  sign_off();
  auto& captures = immortal<Captures>();
  const std::lock_guard lock(captures.lock);
  captures.by_id[id_ = capture_id] = this;
}

void Capture::sign_off() noexcept {
  auto& captures = immortal<Captures>();
  const std::lock_guard lock(captures.lock);
  const auto known = captures.by_id.find(id_);
  if (known != captures.by_id.end() && known->second == this) captures.by_id.erase(known);
}

bool anything_is_lent() noexcept { return g_loans.load() > 0; }

CUuserObject lend_to_graph(CUgraph graph, Resource& resource) {
  const auto loan = make<Loan>();
  loan->keep(resource);
  return loan->attach_to(graph);
}

}  // namespace tenure::detail
