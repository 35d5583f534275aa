#pragma once

#include <array>
#include <span>

#include "tenure/graph_definition.hpp"

namespace tenure {

class ExecutableGraphNode;
class GraphBuilder;

// An executable graph. It keeps what its nodes use until it is gone and its launches have ended. What an
// update replaces is released once the launches before that update have ended.
class Graph : public Handle {
 public:
  // The cost does not depend on what the graph keeps.
  void launch(const Stream& stream) const;
  // Does ahead of time what the first launch would have to.
  void upload(const Stream& stream) const;

  // Takes the parameters of a graph of the same shape. If that fails, nothing changes.
  void update(const GraphDefinition& source) const;
  void update(const GraphBuilder& source) const;
  // `node` is of the definition that this graph was instantiated from.
  ExecutableGraphNode operator[](const GraphNode& node) const;

  // Launches that others make with it are invisible to us.
  CUgraphExec handle() const;
  // The number by which the driver and NVIDIA's tools know it. Needs a driver for CUDA 13.1.
  unsigned id() const;
};

// One node of an executable graph. Changes apply to later launches, and leave the definition alone. Each
// update() is for one type of node, and replaces all its parameters.
class ExecutableGraphNode {
 public:
  ExecutableGraphNode(Graph graph, GraphNode node);

  const Graph& graph() const noexcept { return graph_; }
  const GraphNode& node() const noexcept { return node_; }

  void update_with(const LaunchConfig& config, const Kernel& kernel,
                   std::span<const Argument> arguments) const;
  template <class... Args>
  void update(const LaunchConfig& config, const Kernel& kernel, const Args&... arguments) const {
    update_with(config, kernel, std::array<Argument, sizeof...(Args)>{Argument(arguments)...});
  }
  void update(const GraphOperand& dst, const GraphOperand& src, std::size_t size) const;
  void update(const GraphOperand& dst, const MemsetPattern& pattern) const;
  void update(HostFunction function) const;
  void update(const Event& event) const;
  void update(const GraphDefinition& child) const;

  // For kernels, copies and memsets. A disabled node keeps its operands.
  bool is_enabled() const;
  void enable() const { set_enabled(true); }
  void disable() const { set_enabled(false); }

 private:
  void set_enabled(bool enabled) const;

  Graph graph_;
  GraphNode node_;
};

}  // namespace tenure
