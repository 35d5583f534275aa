#include "driver/graph/capture.hpp"

#include <algorithm>
#include <utility>

#include "driver/graph/graph.hpp"
#include "driver/queue/context.hpp"
#include "driver/queue/event.hpp"

namespace sim {

struct Capture {
  std::uint64_t id;
  CUstreamCaptureMode mode;
  std::uint64_t thread;
  std::shared_ptr<Graph> graph;  // Null once the capture has ended.
  bool owns_graph;
  std::vector<Stream*> streams;  // The first is where it began.
  std::set<std::shared_ptr<Node>> loose_ends;
  std::string invalidated_by;
};

namespace {

using Captures = std::vector<std::shared_ptr<Capture>>;

void invalidate(Capture& capture) {
  if (capture.invalidated_by.empty()) capture.invalidated_by = plain_name(this_thread().call);
}

[[noreturn]] void invalidate_and_fail(Capture& capture, CUresult code, const char* why = "") {
  invalidate(capture);
  fail(code, why);
}

template <class Predicate>
void forbid_if(CUresult code, const char* why, Predicate affects) {
  bool any = false;
  for (const auto& capture : immortal<Captures>()) {
    if (!affects(*capture)) continue;
    invalidate(*capture);
    any = true;
  }
  if (any) fail(code, why);
}

bool blocks_legacy(const Capture& capture, const Stream& legacy) {
  return std::any_of(capture.streams.begin(), capture.streams.end(), [&](const Stream* stream) {
    return stream->context == legacy.context && stream->blocking();
  });
}

void extend_frontier(Stream& stream, const std::vector<Link>& links) {
  for (const Link& link : links) {
    const auto same = [&](const Link& known) { return known.node == link.node; };
    if (std::none_of(stream.frontier.begin(), stream.frontier.end(), same)) stream.frontier.push_back(link);
  }
}

void begin(Stream& stream, CUstreamCaptureMode mode, std::shared_ptr<Graph> graph,
           std::vector<Link> frontier) {
  require(mode <= CU_STREAM_CAPTURE_MODE_RELAXED, "unknown capture mode");
  require(stream.role != Stream::Role::legacy, "the legacy stream cannot be captured",
          CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  require(!stream.capture && !(graph && graph->capturing), "a capture is in progress already",
          CUDA_ERROR_ILLEGAL_STATE);
  const bool owns_graph = !graph;
  if (owns_graph) graph = create_graph();
  graph->capturing = true;
  stream.frontier = std::move(frontier);
  stream.capture = std::make_shared<Capture>(
      Capture{next_sequence(), mode, this_thread().id, std::move(graph), owns_graph, {&stream}});
  immortal<Captures>().push_back(stream.capture);
}

// Returns the graph, unless the capture has failed.
CUgraph end(const std::shared_ptr<Capture>& capture, bool failed) {
  std::erase(immortal<Captures>(), capture);
  for (Stream* stream : std::exchange(capture->streams, {})) {
    stream->capture.reset();
    stream->frontier.clear();
  }
  capture->loose_ends.clear();
  const std::shared_ptr<Graph> graph = std::move(capture->graph);
  graph->capturing = false;
  if (failed && capture->owns_graph) close_handle(graph->handle);
  return failed ? nullptr : handle_of(*graph);
}

bool is_joined(Capture& capture) {
  for (const Link& link : capture.streams.front()->frontier) capture.loose_ends.erase(link.node);
  return std::none_of(capture.loose_ends.begin(), capture.loose_ends.end(),
                      [](const auto& node) { return node->graph && node->dependents.empty(); });
}

CUstreamCaptureStatus status_of(const Stream& stream) {
  for (const auto& capture : immortal<Captures>()) {
    if (stream.role == Stream::Role::legacy && blocks_legacy(*capture, stream))
      fail(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  }
  if (!stream.capture) return CU_STREAM_CAPTURE_STATUS_NONE;
  return stream.capture->invalidated_by.empty() ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                                : CU_STREAM_CAPTURE_STATUS_INVALIDATED;
}

void check_in_progress(const Capture& capture) {
  require(capture.graph != nullptr, "the event was recorded in a capture that has ended");
}

void check_valid(const Capture& capture) {
  if (capture.invalidated_by.empty()) return;
  fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, text(capture.invalidated_by, " failed during it"));
}

}  // namespace

bool captures(const Stream& stream) {
  if (stream.role == Stream::Role::legacy) {
    forbid_if(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "",
              [&](const Capture& capture) { return blocks_legacy(capture, stream); });
  }
  if (stream.capture) check_valid(*stream.capture);
  return stream.capture != nullptr;
}

void capture_task(Stream& stream, TaskPtr task) {
  Capture& capture = *stream.capture;
  auto node = add_node(*capture.graph, stream.frontier, std::move(task));
  for (const Link& link : stream.frontier) capture.loose_ends.erase(link.node);
  capture.loose_ends.insert(node);
  stream.frontier = {{std::move(node)}};
}

void capture_wait(Stream& stream, const Event& event) {
  const bool capturing = captures(stream);
  if (!event.capture) {
    if (!event.clock.own.timeline) return;
    invalidate_and_fail(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                        "the event was recorded outside the capture");
  }
  check_in_progress(*event.capture);
  check_valid(*event.capture);
  if (capturing && stream.capture != event.capture) {
    invalidate(*event.capture);
    invalidate_and_fail(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  }
  if (stream.role == Stream::Role::legacy)
    invalidate_and_fail(*event.capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (!capturing) {
    stream.capture = event.capture;
    stream.capture->streams.push_back(&stream);
  }
  extend_frontier(stream, event.frontier);
}

void make_frontier_programmatic(Stream& stream) {
  for (Link& link : stream.frontier) {
    if (link.node->type != CU_GRAPH_NODE_TYPE_KERNEL) continue;
    link.data = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                 .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  }
}

void leave_capture(Stream& stream) {
  const std::shared_ptr<Capture> capture = std::move(stream.capture);
  if (!capture) return;
  if (capture->streams.front() == &stream) {
    end(capture, true);
  } else {
    std::erase(capture->streams, &stream);
    stream.frontier.clear();
  }
}

InvalidateOnError::~InvalidateOnError() {
  if (stream_.capture && std::uncaught_exceptions() > exceptions_) invalidate(*stream_.capture);
}

void forbid_if_capturing(const Stream& stream) {
  if (captures(stream))
    invalidate_and_fail(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is capturing");
}

void forbid_unless_relaxed() {
  const Thread& thread = this_thread();
  if (thread.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  forbid_if(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "this thread is not in relaxed capture mode",
            [&](const Capture& capture) {
              if (capture.thread == thread.id) return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
              return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                     thread.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
            });
}

void forbid_with_captures_in(const Context& context) {
  forbid_if(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "one of the context's streams is capturing",
            [&](const Capture& capture) {
              return std::any_of(capture.streams.begin(), capture.streams.end(),
                                 [&](const Stream* stream) { return stream->context->is_within(context); });
            });
}

void refuse_captured(const Event& event) {
  check_in_progress(*event.capture);
  invalidate_and_fail(*event.capture, CUDA_ERROR_CAPTURED_EVENT);
}

}  // namespace sim

using namespace sim;

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return api([&] { begin(*working_stream(stream), mode, nullptr, {}); });
}

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph handle, const CUgraphNode* after,
                                     const CUgraphEdgeData* data, size_t count, CUstreamCaptureMode mode) {
  return api([&] {
    const auto graph = lookup<Graph>(handle);
    begin(*working_stream(stream), mode, graph, links_to(*graph, after, data, count));
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return api([&] {
    put_if_asked(graph, nullptr);
    const auto stream = stream_of(handle);
    const std::shared_ptr<Capture> capture = stream->capture;
    require(capture != nullptr, "the stream is not capturing", CUDA_ERROR_ILLEGAL_STATE);
    if (capture->streams.front() != stream.get())
      invalidate_and_fail(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    const bool wrong_thread =
        capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != this_thread().id;
    const bool joined = is_joined(*capture);
    const bool unwanted = !graph && capture->owns_graph;
    put_if_asked(graph,
                 end(capture, wrong_thread || !joined || !capture->invalidated_by.empty() || unwanted));
    if (wrong_thread) fail(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    check_valid(*capture);
    if (!joined) fail(CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return api([&] { arg(status) = status_of(*working_stream(stream)); });
}

CUresult cuStreamGetCaptureInfo(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id,
                                CUgraph* graph, const CUgraphNode** nodes, const CUgraphEdgeData** data,
                                size_t* count) {
  return api([&] {
    const auto stream = working_stream(handle);
    require(nodes || !data, "edge data needs the nodes too");
    arg(status) = status_of(*stream);
    const bool active = *status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (stream->capture) put_if_asked(id, stream->capture->id);
    put_if_asked(graph, active ? handle_of(*stream->capture->graph) : nullptr);
    // Filled in place, so that arrays lent out earlier stay valid while the frontier stays the same.
    stream->frontier_handles.clear();
    stream->frontier_data.clear();
    for (const Link& link : stream->frontier) {
      if (!active || !link.node->graph) continue;
      require(!nodes || data || is_plain(link.data), "an edge has data", CUDA_ERROR_LOSSY_QUERY);
      stream->frontier_handles.push_back(handle_of(*link.node));
      stream->frontier_data.push_back(link.data);
    }
    put_if_asked(nodes, stream->frontier_handles.data());
    put_if_asked(data, stream->frontier_data.data());
    put_if_asked(count, stream->frontier_handles.size());
  });
}

CUresult cuStreamUpdateCaptureDependencies(CUstream handle, CUgraphNode* nodes, const CUgraphEdgeData* data,
                                           size_t count, unsigned flags) {
  return api([&] {
    const auto stream = working_stream(handle);
    require(flags <= CU_STREAM_SET_CAPTURE_DEPENDENCIES, "unknown flags");
    require(captures(*stream), "the stream is not capturing", CUDA_ERROR_ILLEGAL_STATE);
    const std::vector<Link> links = links_to(*stream->capture->graph, nodes, data, count);
    if (flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES) {
      for (const Link& link : std::exchange(stream->frontier, {}))
        stream->capture->loose_ends.erase(link.node);
    }
    extend_frontier(*stream, links);
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return api([&] {
    require(arg(mode) <= CU_STREAM_CAPTURE_MODE_RELAXED, "unknown capture mode");
    std::swap(*mode, this_thread().capture_mode);
  });
}
