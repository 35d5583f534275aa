#pragma once

#include <thread>

#include "graph/node_ref.hpp"
#include "stream/stream.hpp"
#include "tenure/graph_builder.hpp"

namespace tenure::detail {

struct BuilderAccess {
  static auto& as_stream(auto& builder) noexcept { return builder.as_stream_; }
};

// What the driver says of a stream's capture. The arrays last until the stream is next used.
struct CaptureInfo {
  CaptureInfo() = default;
  explicit CaptureInfo(CUstream stream);
  bool is_active() const noexcept { return status == CU_STREAM_CAPTURE_STATUS_ACTIVE; }
  // The node that all later work follows, if there is just one.
  CUgraphNode tail() const noexcept {
    return is_active() && frontier.count == 1 ? frontier.nodes[0] : nullptr;
  }

  CUstreamCaptureStatus status{};
  cuuint64_t id = 0;
  CUgraph graph = nullptr;
  GraphTable::Dependencies frontier;
};

// The one capture of a builder and its branches, into one graph of a table. It holds the table until it ends.
class BuilderCapture final : public Resource, public Capture {
 public:
  enum class Stage : std::uint8_t { fresh, active, ended, failed };

  BuilderCapture(const NodeRef& graph, StreamImpl& origin);
  ~BuilderCapture() override;
  const char* kind() const noexcept override { return "capture"; }

  // These three take their own locks.
  void begin(CUstreamCaptureMode mode);
  void end();
  // Ends a capture that nobody wants any more, whatever state it is in.
  void abort();

  void keep_for_graph(CUstream stream, std::span<Resource*> resources) override;

  // Whether the stream is in this capture, and that is still good. Needs the table's mutex.
  bool includes(const CaptureInfo& info) const noexcept {
    return stage == Stage::active && info.is_active() && info.id == id();
  }
  // For a caller that holds the table.
  NodeRef ref() const { return {table, graph, serial_}; }

  GraphTable& table;  // Its record, and so its mutex, lasts as long as the capture's.
  const GraphTable::Index graph;
  StreamImpl& origin;

  // The stage changes under the table's mutex. It is atomic so that dropping a capture that is not active
  // waits for no mutex.
  std::atomic<Stage> stage{Stage::fresh};
  std::vector<StreamImpl*> branches;  // Those of split() that have not been joined. Needs the table's mutex.

 private:
  void release() override;
  bool is_open() const noexcept { return stage == Stage::active && table.contains(graph, serial_); }
  void attach(CUstream stream, CUgraphNode node, std::span<Resource*> resources);
  // Returns what cuStreamEndCapture did.
  CUresult finish();
  void abort_bodies();

  const std::uint64_t serial_;
  const std::size_t table_slot_;
  std::thread::id bound_thread_;  // The thread that has to end the capture, unless that is relaxed.
};

}  // namespace tenure::detail
