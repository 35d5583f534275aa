#include "graph/builder_capture.hpp"

#include <algorithm>
#include <typeinfo>

#include "driver/library.hpp"
#include "graph/memory.hpp"

namespace tenure::detail {
namespace {

// It lets a captured launch pass while another thread waits for the whole device.
constexpr int kFirstDriverSeenNotToWait = 13000;

// Gives `note` the node that has just been captured. If the driver fails to say which, it gets null, and then
// this throws.
template <class Note>
void with_tail(CUstream stream, Note note) {
  CaptureInfo info;
  Tree::Dependencies& frontier = info.frontier;
  const CUresult code = cu::StreamGetCaptureInfo.attempt(stream, &info.status, nullptr, nullptr,
                                                         &frontier.nodes, &frontier.data, &frontier.count);
  note(code == CUDA_SUCCESS ? info.tail() : nullptr);
  cu::StreamGetCaptureInfo.check(code);
}

}  // namespace

CaptureInfo::CaptureInfo(CUstream stream) {
  cu::StreamGetCaptureInfo(stream, &status, &id, &graph, &frontier.nodes, &frontier.data, &frontier.count);
}

Session::Session(const Place& graph, StreamImpl& origin)
    : Capture(origin.home, kUnlisted),
      tree(*graph.tree),
      graph(graph.index),
      origin(origin),
      serial_(graph.serial),
      tree_slot_(keep(tree)),
      never_waits_(DriverLibrary::get().version() >= kFirstDriverSeenNotToWait) {
  keep(origin);
  Access::pin(tree);
}

Session::~Session() { Access::unpin(tree); }

void Session::release() {
  if (stage != Stage::active) return;
  sign_off();
  const GilRelease gil_release;
  origin.timeline->end_capture(*this, [&] {
    // The stream may be left capturing.
    origin.timeline->expose();
    const std::lock_guard lock(tree.mutex);
    std::erase(tree.sessions, this);
  });
}

void Session::begin(CUstreamCaptureMode mode) {
  if (origin.handle == CU_STREAM_LEGACY) {
    throw_cuda_error(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, cu::StreamBeginCapture.name(),
                     "the legacy default stream cannot be captured");
  }
  const DriverScope scope(context());
  origin.timeline->begin_capture(*this, [&] {
    const std::lock_guard lock(tree.mutex);
    if (stage == Stage::active) throw Error("this builder is already building");
    if (stage != Stage::fresh)
      throw Error("a builder cannot resume once its building has ended; create another");
    if (origin.timeline->is_capturing()) throw Error("this builder's stream is already being captured");
    if (!tree.contains(graph, serial_)) Place::throw_invalid();
    tree.sessions.reserve(tree.sessions.size() + 1);
    if (graph == Tree::kRoot) {
      cu::StreamBeginCapture(origin.handle, mode);
    } else {
      cu::StreamBeginCaptureToGraph(origin.handle, tree.graph(graph), nullptr, nullptr, 0, mode);
    }
    try {
      const CaptureInfo info(origin.handle);
      sign_on(id_ = info.id);
      if (graph == Tree::kRoot) tree.set_root(info.graph, false);
    } catch (...) {
      origin.timeline->expose();  // In case the capture cannot be ended either.
      CUgraph empty = nullptr;
      if (cu::StreamEndCapture.attempt(origin.handle, &empty) == CUDA_SUCCESS && graph == Tree::kRoot)
        (void)cu::GraphDestroy.attempt(empty);
      throw;
    }
    tree.sessions.push_back(this);
    stage = Stage::active;
    if (mode != CU_STREAM_CAPTURE_MODE_RELAXED) bound_thread_ = std::this_thread::get_id();
  });
}

// The driver destroys the graph of a capture that fails, so no body's capture may be left in there.
void Session::abort_bodies() {
  std::vector<Hold<Session>> bodies;
  {
    const TreeLock lock(tree, context());
    if (graph != Tree::kRoot || stage != Stage::active) return;
    if (branches.empty() && CaptureInfo(origin.handle).is_active()) return;
    bodies.reserve(tree.sessions.size());
    for (Session* session : tree.sessions) {
      if (session != this && session->try_hold_alive()) bodies.push_back(Hold<Session>::adopt(session));
    }
  }
  for (const auto& body : bodies) body->finish();
}

CUresult Session::finish() {
  Garbage garbage;
  CUresult code = CUDA_SUCCESS;
  const DriverScope scope(context());
  // Under the stream's locks, so that no operation takes itself for captured and then runs.
  origin.timeline->end_capture(*this, [&] {
    const std::lock_guard lock(tree.mutex);
    if (stage != Stage::active) return;
    CUgraph captured = nullptr;
    const CaptureInfo info(origin.handle);
    if (info.status == CU_STREAM_CAPTURE_STATUS_NONE || (info.is_active() && info.id != id_)) {
      // Someone has ended it through the stream's handle, and has the graph.
      code = CUDA_ERROR_ILLEGAL_STATE;
    } else {
      code = cu::StreamEndCapture.attempt(origin.handle, &captured);
      if (code != CUDA_SUCCESS && origin.timeline->is_capturing()) cu::StreamEndCapture.check(code);
    }
    stage = code == CUDA_SUCCESS ? Stage::ended : Stage::failed;
    sign_off();
    std::erase(tree.sessions, this);
    ++tree.revision;
    if (stage == Stage::failed) {
      if (tree.contains(graph, serial_)) tree.erase(graph, garbage);
      tree.has_failed_body |= graph != Tree::kRoot;
    } else if (graph == Tree::kRoot) {
      tree.set_root(captured, true);
    }
    // The driver destroys a body whose capture fails, and leaves its node pointing to it. Any later call on
    // the graph around it may crash, so that is never touched again, not even to destroy it.
    if (tree.has_failed_body && tree.sessions.empty() && tree[Tree::kRoot].serial != 0) {
      tree.set_root(nullptr, false);
      tree.erase(Tree::kRoot, garbage);
    }
    garbage.emplace_back() = replace(tree_slot_, nullptr);
  });
  return code;
}

void Session::end() {
  const char* call = cu::StreamEndCapture.name();
  {
    const TreeLock lock(tree);
    if (stage != Stage::active) throw Error("this builder is not building");
    if (bound_thread_ != std::thread::id() && bound_thread_ != std::this_thread::get_id()) {
      throw_cuda_error(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, call,
                       "a capture that is not relaxed must end on the thread where it began");
    }
  }
  abort_bodies();
  switch (const CUresult code = finish()) {
    case CUDA_ERROR_STREAM_CAPTURE_UNJOINED:
      throw_cuda_error(code, call,
                       "a split was left unjoined, and the graph is lost; join() every branch before "
                       "end_building()");
    case CUDA_ERROR_STREAM_CAPTURE_INVALIDATED:
      throw_cuda_error(code, call, "an earlier error has invalidated the capture, and the graph is lost");
    default: cu::StreamEndCapture.check(code);
  }
}

void Session::abort() {
  if (stage != Stage::active) return;
  abort_bodies();
  finish();
}

void Session::own(CUstream stream, std::span<Resource*> resources) {
  with_tail(stream, [&](CUgraphNode node) { attach(stream, node, resources); });
}

[[gnu::hot, gnu::flatten]] LightMutex* Session::try_lock_if_owned(
    std::span<Resource* const> resources) noexcept {
  std::unique_lock lock(tree.mutex, std::try_to_lock);
  if (!lock.owns_lock()) return nullptr;
  repeated_ =
      never_waits_ && is_open() && !tree.is_exposed() ? tree.shelf.find(context(), resources) : nullptr;
  return repeated_ != nullptr ? lock.release() : nullptr;
}

[[gnu::hot, gnu::flatten]] void Session::own_again(CUstream stream) {
  with_tail(stream, [&](CUgraphNode node) { tree.note(graph, node, *repeated_); });
}

void Session::own_throughout(Resource& resource) {
  Hold<Resource> hold(resource);
  Resource* held = hold.get();
  attach(nullptr, nullptr, {&held, 1});
  if (held == nullptr) hold.leak();
}

void Session::attach(CUstream stream, CUgraphNode node, std::span<Resource*> resources) {
  const std::lock_guard lock(tree.mutex);
  if (!is_open()) [[unlikely]]
    throw Error("the capture ended while work was being added to it");
  if (Bundle* known = tree.shelf.find(context(), resources)) {
    tree.note(graph, node, *known);
    return;
  }
  Resource& first = *resources.front();
  const bool is_launch = typeid(first) == typeid(KernelImpl);
  const auto bundle =
      make<Bundle>(context(), is_launch ? "kernel" : "captured", is_launch ? &first : nullptr);
  for (Resource*& resource : resources) {
    if (tree.launched && is_allocated_within(*this, *resource, stream, node)) [[unlikely]] {
      bundle->keep_hold({});
    } else {
      bundle->keep_hold(Hold<Resource>::adopt(std::exchange(resource, nullptr)));
    }
  }
  tree.note(graph, node, *bundle);
}

}  // namespace tenure::detail
