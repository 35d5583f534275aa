#include "graph/executable.hpp"
#include "graph/node_ref.hpp"
#include "tenure/graph.hpp"

namespace tenure {

using namespace detail;

namespace {

// A node of an executable, with both locked, and with a graph that is to be its child.
class LockedExecutableNode {
 public:
  LockedExecutableNode(const ExecutableGraphNode& view, const DriverFunction& function,
                       ContextState* context = nullptr, const NodeRef* child = nullptr)
      : executable_(acquire<Executable>(view.graph())),
        ref_(view.node()),
        tables_(*ref_.table, child != nullptr ? *child->table : *ref_.table,
                context != nullptr ? context : executable_->context()),
        lock_(executable_->exec.mutex) {
    if (!executable_->context()->alive()) executable_->context()->throw_lost();
    ref_.require_valid();
    if (ref_.table->id != executable_->table_id) {
      throw_cuda_error(CUDA_ERROR_INVALID_VALUE, function.name(),
                       "the node is of another graph than the one that this Graph was instantiated from");
    }
    const auto slot = executable_->slot_of(ref_.serial);
    if (!slot) {
      throw_cuda_error(CUDA_ERROR_INVALID_VALUE, function.name(),
                       "the node was not in the graph when this Graph was instantiated");
    }
    slot_ = *slot;
  }

  CUgraphExec graph() const noexcept { return executable_->exec.handle; }
  CUgraphNode node() const noexcept { return ref_.table->node(ref_.index); }

  void set(NodeParams& params) { apply(params, {slot_, {params.node_resources.get()}}); }
  void set_child(const NodeRef& child) {
    child.require_valid();
    child.table->require_complete();
    NodeParams params = child_params(child.table->graph(child.index));
    const GraphTable::WithoutUserObjects without_user_objects(*child.table);
    apply(params, executable_->prepare(slot_, *child.table, child.index, tables_.garbage));
  }

 private:
  void apply(NodeParams& params, const Executable::Update& update) {
    params.check(cu::GraphExecNodeSetParams.attempt(graph(), node(), &params.native),
                 cu::GraphExecNodeSetParams);
    executable_->commit(update, tables_.garbage);
  }

  Hold<Executable> executable_;
  NodeRef ref_;
  TableLock tables_;
  std::lock_guard<std::mutex> lock_;
  std::size_t slot_ = 0;
};

// Returns the node's context, which an update cannot change, if that is known.
template <class Node>
ContextState* require(const GraphNode& node) {
  if (!Node::has_type(node.type())) throw ArgumentError("that update is for another type of node");
  const LockedNodeRef locked(node);
  const NodeResources* node_resources = locked.table->node_resources(locked.index);
  return node_resources != nullptr ? node_resources->context() : nullptr;
}

void set(const ExecutableGraphNode& view, NodeParams&& params) {
  LockedExecutableNode(view, cu::GraphExecNodeSetParams, params.context).set(params);
}

void require_switchable(const GraphNode& node) {
  if (node.type() > GraphNodeType::memset)
    throw ArgumentError("only kernels, copies and memsets can be enabled and disabled");
}

}  // namespace

ExecutableGraphNode::ExecutableGraphNode(Graph graph, GraphNode node)
    : graph_(std::move(graph)), node_(std::move(node)) {
  const auto executable = acquire<Executable>(graph_);
  const LockedNodeRef locked(node_);
  if (node_.type() > GraphNodeType::event_record || node_.type() == GraphNodeType::empty)
    throw ArgumentError("an empty, memory or conditional node cannot be changed in an executable graph");
}

void ExecutableGraphNode::update_with(const LaunchConfig& config, const Kernel& kernel,
                                      std::span<const Argument> arguments) const {
  set(*this, std::move(KernelNodeParams(require<KernelNode>(node_), config, kernel, arguments).params));
}

void ExecutableGraphNode::update(const GraphOperand& dst, const GraphOperand& src, std::size_t size) const {
  set(*this, memcpy_params(require<MemcpyNode>(node_), dst, src, size));
}

void ExecutableGraphNode::update(const GraphOperand& dst, const MemsetPattern& pattern) const {
  set(*this, memset_params(require<MemsetNode>(node_), dst, pattern));
}

void ExecutableGraphNode::update(HostFunction function) const {
  require<HostCallbackNode>(node_);
  set(*this, host_params(std::move(function)));
}

void ExecutableGraphNode::update(const Event& event) const {
  require<EventNode>(node_);
  set(*this, event_params(node_.type(), event));
}

void ExecutableGraphNode::update(const GraphDefinition& child) const {
  require<ChildGraphNode>(node_);
  const NodeRef source(child);
  LockedExecutableNode(*this, cu::GraphExecNodeSetParams, nullptr, &source).set_child(source);
}

bool ExecutableGraphNode::is_enabled() const {
  require_switchable(node_);
  const LockedExecutableNode locked(*this, cu::GraphNodeGetEnabled);
  unsigned enabled = 0;
  cu::GraphNodeGetEnabled(locked.graph(), locked.node(), &enabled);
  return enabled != 0;
}

void ExecutableGraphNode::set_enabled(bool enabled) const {
  require_switchable(node_);
  const LockedExecutableNode locked(*this, cu::GraphNodeSetEnabled);
  cu::GraphNodeSetEnabled(locked.graph(), locked.node(), enabled ? 1 : 0);
}

}  // namespace tenure
