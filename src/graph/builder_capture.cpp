#include "graph/builder_capture.hpp"

#include <algorithm>
#include <typeinfo>

#include "graph/memory.hpp"

namespace tenure::detail {

CaptureInfo::CaptureInfo(CUstream stream) {
  cu::StreamGetCaptureInfo(stream, &status, &id, &graph, &frontier.nodes, &frontier.data, &frontier.count);
}

BuilderCapture::BuilderCapture(const NodeRef& graph, StreamImpl& origin)
    : Resource(origin.context(), Release::plain, Visibility::unlisted),
      Capture(static_cast<Resource&>(*this)),
      table(*graph.table),
      graph(graph.index),
      origin(origin),
      serial_(graph.serial),
      table_slot_(keep(table)) {
  keep(origin);
  Access::pin(table);
}

BuilderCapture::~BuilderCapture() { Access::unpin(table); }

void BuilderCapture::release() {
  if (stage != Stage::active) return;
  unregister_id();
  const GilRelease gil_release;
  origin.queue().end_capture(*this, [&] {
    const std::lock_guard lock(table.mutex);
    std::erase(table.captures, this);
  });
}

void BuilderCapture::begin(CUstreamCaptureMode mode) {
  if (origin.has_handle(CU_STREAM_LEGACY)) {
    throw_cuda_error(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, cu::StreamBeginCapture.name(),
                     "the legacy default stream cannot be captured");
  }
  const DriverScope scope(context());
  CUstream stream = origin.queue().flushed();
  origin.queue().begin_capture(*this, [&] {
    const std::lock_guard lock(table.mutex);
    if (stage == Stage::active) throw Error("this builder is already building");
    if (stage != Stage::fresh)
      throw Error("a builder cannot resume once its building has ended; create another");
    if (origin.timeline().is_capturing()) throw Error("this builder's stream is already being captured");
    if (!table.contains(graph, serial_)) NodeRef::throw_invalid();
    table.captures.reserve(table.captures.size() + 1);
    if (graph == GraphTable::kRoot) {
      cu::StreamBeginCapture(stream, mode);
    } else {
      cu::StreamBeginCaptureToGraph(stream, table.graph(graph), nullptr, nullptr, 0, mode);
    }
    try {
      const CaptureInfo info(stream);
      register_id(info.id);
      if (graph == GraphTable::kRoot) table.set_root(info.graph, false);
    } catch (...) {
      CUgraph empty = nullptr;
      if (cu::StreamEndCapture.attempt(stream, &empty) == CUDA_SUCCESS && graph == GraphTable::kRoot)
        (void)cu::GraphDestroy.attempt(empty);
      throw;
    }
    table.captures.push_back(this);
    stage = Stage::active;
    if (mode != CU_STREAM_CAPTURE_MODE_RELAXED) bound_thread_ = std::this_thread::get_id();
  });
}

// The driver destroys the graph of a capture that fails, so no body's capture may be left in there.
void BuilderCapture::abort_bodies() {
  std::vector<Hold<BuilderCapture>> bodies;
  {
    const TableLock lock(table, context());
    if (graph != GraphTable::kRoot || stage != Stage::active) return;
    if (branches.empty() && CaptureInfo(origin.queue().flushed()).is_active()) return;
    bodies.reserve(table.captures.size());
    for (BuilderCapture* capture : table.captures) {
      if (capture != this && capture->try_hold_alive())
        bodies.push_back(Hold<BuilderCapture>::adopt(capture));
    }
  }
  for (const auto& body : bodies) body->finish();
}

CUresult BuilderCapture::finish() {
  Garbage garbage;
  CUresult code = CUDA_SUCCESS;
  const DriverScope scope(context());
  CUstream stream = origin.queue().flushed();
  // This runs under the submission mutex, so that no operation takes itself for captured and then runs.
  origin.queue().end_capture(*this, [&] {
    const std::lock_guard lock(table.mutex);
    if (stage != Stage::active) return;
    CUgraph captured = nullptr;
    const CaptureInfo info(stream);
    if (info.status == CU_STREAM_CAPTURE_STATUS_NONE || (info.is_active() && info.id != id())) {
      // Someone has ended it through the stream's handle, and has the graph.
      code = CUDA_ERROR_ILLEGAL_STATE;
    } else {
      code = cu::StreamEndCapture.attempt(stream, &captured);
      if (code != CUDA_SUCCESS && origin.timeline().is_capturing()) cu::StreamEndCapture.check(code);
    }
    stage = code == CUDA_SUCCESS ? Stage::ended : Stage::failed;
    unregister_id();
    std::erase(table.captures, this);
    ++table.revision;
    if (stage == Stage::failed) {
      if (table.contains(graph, serial_)) table.erase(graph, garbage);
      table.has_failed_body |= graph != GraphTable::kRoot;
    } else if (graph == GraphTable::kRoot) {
      table.set_root(captured, true);
    }
    // The driver destroys a body whose capture fails, and leaves its node pointing to it. Any later call on
    // the graph around it may crash, so that is never touched again, not even to destroy it.
    if (table.has_failed_body && table.captures.empty() && table[GraphTable::kRoot].serial != 0) {
      table.set_root(nullptr, false);
      table.erase(GraphTable::kRoot, garbage);
    }
    garbage.emplace_back() = replace(table_slot_, nullptr);
  });
  return code;
}

void BuilderCapture::end() {
  const char* call = cu::StreamEndCapture.name();
  {
    const TableLock lock(table);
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

void BuilderCapture::abort() {
  if (stage != Stage::active) return;
  abort_bodies();
  finish();
}

void BuilderCapture::keep_for_graph(CUstream stream, std::span<Resource*> resources) {
  if (stream == nullptr) return attach(nullptr, nullptr, resources);
  CaptureInfo info;
  GraphTable::Dependencies& frontier = info.frontier;
  const CUresult code = cu::StreamGetCaptureInfo.attempt(stream, &info.status, nullptr, nullptr,
                                                         &frontier.nodes, &frontier.data, &frontier.count);
  // If the driver fails to say which node is new, the graph as a whole keeps the resources.
  attach(stream, code == CUDA_SUCCESS ? info.tail() : nullptr, resources);
  cu::StreamGetCaptureInfo.check(code);
}

void BuilderCapture::attach(CUstream stream, CUgraphNode node, std::span<Resource*> resources) {
  const std::lock_guard lock(table.mutex);
  if (!is_open()) [[unlikely]]
    throw Error("the capture ended while work was being added to it");
  Resource& first = *resources.front();
  const bool is_launch = typeid(first) == typeid(KernelImpl);
  const auto node_resources =
      make<NodeResources>(context(), is_launch ? "kernel" : "captured", is_launch ? &first : nullptr);
  if (!table.launched) [[likely]] {
    node_resources->keep_holds(resources);
  } else {
    for (Resource*& resource : resources) {
      const bool is_own = is_allocated_within(*this, *resource, stream, node);
      node_resources->keep_hold(Hold<Resource>::adopt(is_own ? nullptr : std::exchange(resource, nullptr)));
    }
  }
  table.enter_captured(graph, node, *node_resources);
}

}  // namespace tenure::detail
