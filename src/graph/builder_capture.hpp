#pragma once

#include <thread>

#include "graph/node_ref.hpp"
#include "stream/capture.hpp"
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
  Tree::Dependencies frontier;
};

// The one capture of a builder and its branches, into one graph of a tree. It holds the tree until it ends.
class Session final : public Capture {
 public:
  enum class Stage : std::uint8_t { fresh, active, ended, failed };

  Session(const Place& graph, StreamImpl& origin);
  ~Session() override;
  const char* kind() const noexcept override { return "capture"; }

  // These three take their own locks.
  void begin(CUstreamCaptureMode mode);
  void end();
  // Ends a capture that nobody wants any more, whatever state it is in.
  void abort();

  void own(CUstream stream, std::span<Resource*> resources) override;
  LightMutex* try_lock_if_owned(std::span<Resource* const> resources) noexcept override;
  void own_again(CUstream stream) override;
  void own_throughout(Resource& resource) override;

  // Whether the stream is in this capture, and that is still good. Needs the tree's mutex.
  bool includes(const CaptureInfo& info) const noexcept {
    return stage == Stage::active && info.is_active() && info.id == id_;
  }
  // For a caller that holds the tree.
  Place place() const { return {tree, graph, serial_}; }

  Tree& tree;  // Its record, and so its mutex, lasts as long as the session's.
  const Tree::Index graph;
  StreamImpl& origin;

  // Changed under the tree's mutex. Dropping what is not active must not wait for that, nor for the stream's.
  std::atomic<Stage> stage{Stage::fresh};
  std::vector<StreamImpl*> branches;  // Those of split() that have not been joined. Needs the tree's mutex.

 private:
  void release() override;
  bool is_open() const noexcept { return stage == Stage::active && tree.contains(graph, serial_); }
  void attach(CUstream stream, CUgraphNode node, std::span<Resource*> resources);
  // Returns what cuStreamEndCapture did.
  CUresult finish();
  void abort_bodies();

  const std::uint64_t serial_;
  const std::size_t tree_slot_;
  const bool never_waits_;  // Whether a captured launch is known not to.
  cuuint64_t id_ = 0;
  Bundle* repeated_ = nullptr;    // What try_lock_if_owned() has found, while its lock lasts.
  std::thread::id bound_thread_;  // Where it has to end, unless it is relaxed.
};

}  // namespace tenure::detail
