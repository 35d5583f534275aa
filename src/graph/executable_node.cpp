#include "graph/executable.hpp"
#include "graph/node_ref.hpp"
#include "tenure/graph.hpp"

namespace tenure {

using namespace detail;

namespace {

// A node of an executable, with both locked, and with a graph that is to be its child.
class NodeVisit {
 public:
  NodeVisit(const ExecutableGraphNode& view, const DriverFunction& function, ContextState* context = nullptr,
            const Place* child = nullptr)
      : executable_(acquire<Executable>(view.graph())),
        place_(view.node()),
        trees_(*place_.tree, child != nullptr ? *child->tree : *place_.tree,
               context != nullptr ? context : executable_->context()),
        lock_(executable_->mutex) {
    if (!executable_->context()->alive()) executable_->context()->throw_lost();
    place_.require_valid();
    if (place_.tree->id != executable_->tree_id) {
      throw_cuda_error(CUDA_ERROR_INVALID_VALUE, function.name(),
                       "the node is of another graph than the one that this Graph was instantiated from");
    }
    const auto slot = executable_->slot_of(place_.serial);
    if (!slot) {
      throw_cuda_error(CUDA_ERROR_INVALID_VALUE, function.name(),
                       "the node was not in the graph when this Graph was instantiated");
    }
    slot_ = *slot;
  }

  CUgraphExec graph() const noexcept { return executable_->handle; }
  CUgraphNode node() const noexcept { return place_.tree->node(place_.index); }

  void set(Operation& operation) { apply(operation, {slot_, {operation.bundle}}); }
  void set_child(const Place& child) {
    child.require_valid();
    child.tree->require_complete();
    Operation operation = child_operation(child.tree->graph(child.index));
    const Tree::Unlent unlent(*child.tree);
    apply(operation, executable_->prepare(slot_, *child.tree, child.index, trees_.garbage));
  }

 private:
  void apply(Operation& operation, const Executable::Update& update) {
    operation.check(cu::GraphExecNodeSetParams.attempt(graph(), node(), &operation.params),
                    cu::GraphExecNodeSetParams);
    executable_->commit(update, trees_.garbage);
  }

  Hold<Executable> executable_;
  Place place_;
  TreeLock trees_;
  std::lock_guard<std::mutex> lock_;
  std::size_t slot_ = 0;
};

// Returns the node's context, which an update cannot change, if that is known.
template <class Node>
ContextState* require(const GraphNode& node) {
  if (!Node::has_type(node.type())) throw ArgumentError("that update is for another type of node");
  const Visit visit(node);
  const Bundle* bundle = visit.tree->bundle(visit.index);
  return bundle != nullptr ? bundle->context() : nullptr;
}

void set(const ExecutableGraphNode& view, Operation&& operation) {
  NodeVisit(view, cu::GraphExecNodeSetParams, operation.context).set(operation);
}

void require_switchable(const GraphNode& node) {
  if (node.type() > GraphNodeType::memset)
    throw ArgumentError("only kernels, copies and memsets can be enabled and disabled");
}

}  // namespace

ExecutableGraphNode::ExecutableGraphNode(Graph graph, GraphNode node)
    : graph_(std::move(graph)), node_(std::move(node)) {
  const auto executable = acquire<Executable>(graph_);
  const Visit visit(node_);
  if (node_.type() > GraphNodeType::event_record || node_.type() == GraphNodeType::empty)
    throw ArgumentError("an empty, memory or conditional node cannot be changed in an executable graph");
}

void ExecutableGraphNode::update_with(const LaunchConfig& config, const Kernel& kernel,
                                      std::span<const Argument> arguments) const {
  set(*this, std::move(Launch(require<KernelNode>(node_), config, kernel, arguments).bundled()));
}

void ExecutableGraphNode::update(const GraphOperand& dst, const GraphOperand& src, std::size_t size) const {
  set(*this, memcpy_operation(require<MemcpyNode>(node_), dst, src, size));
}

void ExecutableGraphNode::update(const GraphOperand& dst, const MemsetPattern& pattern) const {
  set(*this, memset_operation(require<MemsetNode>(node_), dst, pattern));
}

void ExecutableGraphNode::update(HostFunction function) const {
  require<HostCallbackNode>(node_);
  set(*this, host_operation(std::move(function)));
}

void ExecutableGraphNode::update(const Event& event) const {
  require<EventNode>(node_);
  set(*this, event_operation(node_.type(), event));
}

void ExecutableGraphNode::update(const GraphDefinition& child) const {
  require<ChildGraphNode>(node_);
  const Place source(child);
  NodeVisit(*this, cu::GraphExecNodeSetParams, nullptr, &source).set_child(source);
}

bool ExecutableGraphNode::is_enabled() const {
  require_switchable(node_);
  const NodeVisit visit(*this, cu::GraphNodeGetEnabled);
  unsigned enabled = 0;
  cu::GraphNodeGetEnabled(visit.graph(), visit.node(), &enabled);
  return enabled != 0;
}

void ExecutableGraphNode::set_enabled(bool enabled) const {
  require_switchable(node_);
  const NodeVisit visit(*this, cu::GraphNodeSetEnabled);
  cu::GraphNodeSetEnabled(visit.graph(), visit.node(), enabled ? 1 : 0);
}

}  // namespace tenure
