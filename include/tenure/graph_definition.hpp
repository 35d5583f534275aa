// Graphs that are defined node by node. A graph keeps whatever its nodes use, and a node keeps its graph.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tenure/error.hpp"
#include "tenure/graph_operands.hpp"
#include "tenure/kernel.hpp"

namespace tenure {

namespace detail {
struct GraphAccess;
}

class AllocNode;
class ChildGraphNode;
class ConditionalNode;
class EventNode;
class FreeNode;
class Graph;
class GraphDefinition;
class GraphNode;
class HostCallbackNode;
class KernelNode;
class MemcpyNode;
class MemsetNode;

struct GraphCompleteOptions {
  bool auto_free_on_launch = false;  // Each launch first frees what the last one left allocated.
  std::optional<Stream> upload_stream;
  bool device_launch = false;
  bool use_node_priority = false;
};

// In the order of the bits of CUgraphDebugDot_flags.
struct GraphDebugPrintOptions {
  bool verbose = false;
  bool runtime_types = false;
  bool kernel_node_params = false;
  bool memcpy_node_params = false;
  bool memset_node_params = false;
  bool host_node_params = false;
  bool event_node_params = false;
  bool ext_semas_signal_node_params = false;
  bool ext_semas_wait_node_params = false;
  bool kernel_node_attributes = false;
  bool handles = false;
  bool mem_alloc_node_params = false;
  bool mem_free_node_params = false;
  bool batch_mem_op_node_params = false;
  bool extra_topo_info = false;
  bool conditional_node_params = false;
};

// Numbered as CUgraphNodeType.
enum class GraphNodeType : std::uint8_t {
  kernel,
  memcpy,
  memset,
  host,
  graph,
  empty,
  wait_event,
  event_record,
  ext_semas_signal,
  ext_semas_wait,
  mem_alloc,
  mem_free,
  batch_mem_op,
  conditional,
};

// Where a node can be added: at the start of a definition, or after another node. Each call returns the new
// node, and changes nothing if it fails. Nodes run in the context that is current when they are added.
class GraphPoint : public Handle {
 public:
  // False once it, or a node around it, has been destroyed or replaced, or the outermost graph closed.
  bool is_valid() const;

  KernelNode launch_with(const LaunchConfig& config, const Kernel& kernel,
                         std::span<const Argument> arguments) const;
  template <class... Args>
  KernelNode launch(const LaunchConfig& config, const Kernel& kernel, const Args&... arguments) const;
  MemcpyNode memcpy(const GraphOperand& dst, const GraphOperand& src, std::size_t size) const;
  MemsetNode memset(const GraphOperand& dst, const MemsetPattern& pattern) const;
  HostCallbackNode callback(HostFunction function) const;
  EventNode record(const Event& event) const;
  EventNode wait(const Event& event) const;
  // A copy of `child`, which may have no allocations or conditionals.
  ChildGraphNode embed(const GraphDefinition& child) const;
  // An empty node that follows `others` too.
  GraphNode join(const std::vector<GraphNode>& others) const;

  // Each launch allocates at the node's address. The memory is the caller's to free, here or elsewhere.
  AllocNode allocate(std::size_t size, const GraphAllocOptions& options = {}) const;
  FreeNode deallocate(CUdeviceptr address) const;

  ConditionalNode if_then(const GraphCondition& condition) const;
  ConditionalNode if_else(const GraphCondition& condition) const;
  ConditionalNode while_loop(const GraphCondition& condition) const;
  ConditionalNode switch_(const GraphCondition& condition, unsigned count) const;

  bool operator==(const GraphPoint& other) const noexcept;
  std::size_t hash() const noexcept;

 protected:
  GraphPoint() = default;

 private:
  friend struct detail::GraphAccess;
  using Handle::close;

  std::uint64_t serial_ = 0;
  std::uint32_t index_ = 0;
};

class GraphDefinition : public GraphPoint {
 public:
  GraphDefinition();

  GraphNode empty() const;
  // With a default, each launch of the graph starts from that value.
  GraphCondition create_condition(std::optional<unsigned> default_value = {}) const;
  std::vector<GraphNode> nodes() const;
  std::vector<std::pair<GraphNode, GraphNode>> edges() const;

  // The executable keeps what the nodes use now, and does not need the definition.
  Graph instantiate(const GraphCompleteOptions& options = {}) const;
  void debug_dot_print(const std::string& path, const GraphDebugPrintOptions& options = {}) const;

  // Others can copy or instantiate a graph whose handle they know, so from here on the driver has a say in
  // when the nodes' operands are released.
  CUgraph handle() const;
  // The number by which the driver and NVIDIA's tools know it. Needs a driver for CUDA 13.1.
  unsigned id() const;
  // For an outermost graph. One that lies within a node goes with that node.
  void close(CloseOptions options = {}) const;  // NOLINT(bugprone-derived-method-shadowing-base-method)

 private:
  friend struct detail::GraphAccess;
  explicit GraphDefinition(std::nullptr_t) {}
};

class GraphNode : public GraphPoint {
 public:
  GraphNodeType type() const noexcept { return type_; }
  // The same node as one of the classes below.
  template <std::derived_from<GraphNode> Node>
  Node as() const {
    if (!Node::has_type(type_)) throw ArgumentError("the node is of another type");
    Node node;
    static_cast<GraphNode&>(node) = *this;
    return node;
  }
  GraphDefinition graph() const;
  CUgraphNode handle() const;
  // Its number within its graph, and the one that profilers report. Both need a driver for CUDA 13.1.
  unsigned local_id() const;
  std::uint64_t tools_id() const;
  // Removes it and its edges. A second call does nothing.
  void destroy() const;

  enum class Side : std::uint8_t { pred, succ };
  std::vector<GraphNode> neighbors(Side side) const;
  // Edges that exist already, or that are not there to remove, are passed over. A cycle is refused only by
  // instantiate(), so edges can be changed in any order.
  void connect(Side side, const std::vector<GraphNode>& nodes) const;
  void disconnect(Side side, const std::vector<GraphNode>& nodes) const;
  void set_neighbors(Side side, const std::vector<GraphNode>& nodes) const;

 private:
  friend struct detail::GraphAccess;
  GraphNodeType type_ = GraphNodeType::empty;
};

// An update changes the definition, and no executable that was made from it. If it fails, nothing changes.

class KernelNode : public GraphNode {
 public:
  static bool has_type(GraphNodeType type) { return type == GraphNodeType::kernel; }
  // Its grid is in blocks.
  LaunchConfig config() const;
  Kernel kernel() const;

  void update(const LaunchConfig& config) const;
  void update_with(const LaunchConfig& config, const Kernel& kernel,
                   std::span<const Argument> arguments) const;
  template <class... Args>
  void update(const LaunchConfig& config, const Kernel& kernel, const Args&... arguments) const {
    update_with(config, kernel, std::array<Argument, sizeof...(Args)>{Argument(arguments)...});
  }
};

class MemcpyNode : public GraphNode {
 public:
  static bool has_type(GraphNodeType type) { return type == GraphNodeType::memcpy; }
  CUdeviceptr dst() const;
  CUdeviceptr src() const;
  std::size_t size() const;
  void update(const MemcpyChanges& changes) const;
};

class MemsetNode : public GraphNode {
 public:
  static bool has_type(GraphNodeType type) { return type == GraphNodeType::memset; }
  CUdeviceptr dptr() const;
  MemsetPattern pattern() const;
  void update(const MemsetChanges& changes) const;
};

class HostCallbackNode : public GraphNode {
 public:
  static bool has_type(GraphNodeType type) { return type == GraphNodeType::host; }
  // That of its HostFunction.
  Owner owner() const;
  void update(HostFunction function) const;
};

// Records an event, or waits for one.
class EventNode : public GraphNode {
 public:
  static bool has_type(GraphNodeType type) {
    return type == GraphNodeType::event_record || type == GraphNodeType::wait_event;
  }
  Event event() const;
  void update(const Event& event) const;
};

class ChildGraphNode : public GraphNode {
 public:
  static bool has_type(GraphNodeType type) { return type == GraphNodeType::graph; }
  // The node's own copy.
  GraphDefinition child_graph() const;
  void update(const GraphDefinition& child) const;
};

class AllocNode : public GraphNode {
 public:
  static bool has_type(GraphNodeType type) { return type == GraphNodeType::mem_alloc; }
  CUdeviceptr dptr() const;
  std::size_t bytesize() const;
  GraphAllocOptions options() const;
};

class FreeNode : public GraphNode {
 public:
  static bool has_type(GraphNodeType type) { return type == GraphNodeType::mem_free; }
  CUdeviceptr dptr() const;
};

// All three are empty for a node that another library has added.
class ConditionalNode : public GraphNode {
 public:
  static bool has_type(GraphNodeType type) { return type == GraphNodeType::conditional; }
  std::optional<GraphCondition> condition() const;
  std::optional<GraphConditionalType> cond_type() const;
  std::vector<GraphDefinition> branches() const;
};

template <class... Args>
KernelNode GraphPoint::launch(const LaunchConfig& config, const Kernel& kernel,
                              const Args&... arguments) const {
  return launch_with(config, kernel, std::array<Argument, sizeof...(Args)>{Argument(arguments)...});
}

}  // namespace tenure
