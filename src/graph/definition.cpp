// Adding nodes, and what belongs to a definition as a whole.
#include <algorithm>
#include <bit>
#include <unordered_set>

#include "graph/node_ref.hpp"
#include "graph/shape.hpp"
#include "tenure/graph.hpp"

namespace tenure {

using namespace detail;

namespace {

Hold<Tree> acquire_tree(const GraphPoint& point) {
  auto& tree = peek<Tree>(point);
  if (tree.is_closed()) [[unlikely]]
    throw ClosedError("this graph or node is invalid: its GraphDefinition has been closed");
  return acquire_record(tree);
}

// A node that is added at a place follows it if it is a node, and nothing if it is a graph.
class Position {
 public:
  explicit Position(const Place& place)
      : graph(place.tree->graph_at(place.index)),
        node_(place.index != graph ? place.tree->node(place.index) : nullptr) {}
  Tree::Dependencies after() const noexcept { return {&node_, nullptr, node_ != nullptr ? 1U : 0U}; }

  const Tree::Index graph;

 private:
  CUgraphNode node_;
};

template <class Node>
Node add(const GraphPoint& point, Operation&& operation) {
  Visit visit(point, operation.context);
  const Position position(visit);
  Tree& tree = *visit.tree;
  return GraphAccess::node<Node>(tree,
                                 tree.add(position.graph, position.after(), operation, visit.garbage()));
}

ConditionalNode add_conditional(const GraphPoint& point, const GraphCondition& condition,
                                GraphConditionalType type, unsigned count) {
  Operation operation = conditional_operation(nullptr, condition, type, count);
  Visit visit(point, operation.context);
  const Position position(visit);
  Tree& tree = *visit.tree;
  return GraphAccess::node<ConditionalNode>(
      tree, tree.add_conditional(position.graph, position.after(), operation, condition, visit.garbage()));
}

}  // namespace

Place::Place(const GraphPoint& point)
    : tree(acquire_tree(point)), index(GraphAccess::index(point)), serial(GraphAccess::serial(point)) {}

void Place::throw_invalid() {
  throw ClosedError(
      "this graph or node is invalid: it has been destroyed, or a node around it was destroyed or updated, "
      "or its capture failed");
}

CUgraphNode Visit::sibling(const GraphNode& other) const {
  const Tree::Index at = GraphAccess::index(other);
  const bool same_tree = &peek<Tree>(other) == tree.get();
  if (same_tree && !tree->contains(at, GraphAccess::serial(other))) throw_invalid();
  if (!same_tree || tree->graph_at(at) != tree->graph_at(index))
    throw std::invalid_argument(
        "this is a node of another graph; an edge joins nodes of the same GraphDefinition");
  return tree->node(at);
}

bool GraphPoint::is_valid() const {
  if (is_closed() || phase() == Phase::forked) return false;
  auto& tree = peek<Tree>(*this);
  if (!tree.try_hold()) return false;
  const auto hold = Hold<Tree>::adopt(&tree);
  const GilRelease gil_release;
  const std::lock_guard lock(tree.mutex);
  return tree.contains(index_, serial_);
}

bool GraphPoint::operator==(const GraphPoint& other) const noexcept {
  return Access::record(*this) == Access::record(other) && serial_ == other.serial_;
}

std::size_t GraphPoint::hash() const noexcept {
  return reinterpret_cast<std::uintptr_t>(Access::record(*this)) + 2 * serial_;
}

KernelNode GraphPoint::launch_with(const LaunchConfig& config, const Kernel& kernel,
                                   std::span<const Argument> arguments) const {
  ContextState* const current = ContextState::current();
  Launch launch(current, config, kernel, arguments);
  Visit visit(*this, current != nullptr ? nullptr : launch.operation.context);
  const Position position(visit);
  Tree& tree = *visit.tree;
  return GraphAccess::node<KernelNode>(
      tree, tree.add(position.graph, position.after(), launch.bundled(&tree.shelf), visit.garbage()));
}

MemcpyNode GraphPoint::memcpy(const GraphOperand& dst, const GraphOperand& src, std::size_t size) const {
  return add<MemcpyNode>(*this, memcpy_operation(nullptr, dst, src, size));
}

MemsetNode GraphPoint::memset(const GraphOperand& dst, const MemsetPattern& pattern) const {
  return add<MemsetNode>(*this, memset_operation(nullptr, dst, pattern));
}

HostCallbackNode GraphPoint::callback(HostFunction function) const {
  return add<HostCallbackNode>(*this, host_operation(std::move(function)));
}

EventNode GraphPoint::record(const Event& event) const {
  return add<EventNode>(*this, event_operation(GraphNodeType::event_record, event));
}

EventNode GraphPoint::wait(const Event& event) const {
  return add<EventNode>(*this, event_operation(GraphNodeType::wait_event, event));
}

AllocNode GraphPoint::allocate(std::size_t size, const GraphAllocOptions& options) const {
  return add<AllocNode>(*this, alloc_operation(size, options));
}

FreeNode GraphPoint::deallocate(CUdeviceptr address) const {
  Operation operation(CU_GRAPH_NODE_TYPE_MEM_FREE, &context_for_node());
  operation.params.free.dptr = address;
  return add<FreeNode>(*this, std::move(operation));
}

ChildGraphNode GraphPoint::embed(const GraphDefinition& child) const {
  const Place place(*this);
  const Place source(child);
  Tree& tree = *place.tree;
  TreeLock lock(tree, *source.tree, &context_for_node());
  place.require_valid();
  source.require_valid();
  const Position position(place);
  return GraphAccess::node<ChildGraphNode>(
      tree, tree.embed(position.graph, position.after(), *source.tree, source.index, lock.garbage));
}

GraphNode GraphPoint::join(const std::vector<GraphNode>& others) const {
  Operation operation(CU_GRAPH_NODE_TYPE_EMPTY);
  Visit visit(*this);
  const Position position(visit);
  std::vector<CUgraphNode> nodes(position.after().nodes, position.after().nodes + position.after().count);
  std::unordered_set<CUgraphNode> seen(nodes.begin(), nodes.end());
  for (const GraphNode& other : others) {
    CUgraphNode node = visit.sibling(other);
    if (seen.insert(node).second) nodes.push_back(node);
  }
  Tree& tree = *visit.tree;
  return GraphAccess::node(
      tree, tree.add(position.graph, {nodes.data(), nullptr, nodes.size()}, operation, visit.garbage()));
}

ConditionalNode GraphPoint::if_then(const GraphCondition& condition) const {
  return add_conditional(*this, condition, GraphConditionalType::if_, 1);
}

ConditionalNode GraphPoint::if_else(const GraphCondition& condition) const {
  return add_conditional(*this, condition, GraphConditionalType::if_, 2);
}

ConditionalNode GraphPoint::while_loop(const GraphCondition& condition) const {
  return add_conditional(*this, condition, GraphConditionalType::while_, 1);
}

ConditionalNode GraphPoint::switch_(const GraphCondition& condition, unsigned count) const {
  return add_conditional(*this, condition, GraphConditionalType::switch_, count);
}

GraphDefinition::GraphDefinition() {
  const auto tree = make<Tree>();
  const TreeLock lock(*tree);
  CUgraph graph = nullptr;
  cu::GraphCreate(&graph, 0);
  tree->set_root(graph, true);
  GraphAccess::point_to(*this, *tree, Tree::kRoot);
}

GraphNode GraphDefinition::empty() const { return join({}); }

GraphCondition GraphDefinition::create_condition(std::optional<unsigned> default_value) const {
  ContextState& context = context_for_node();
  const Visit visit(*this, &context);
  return visit.tree->create_condition(visit.index, context, default_value);
}

std::vector<GraphNode> GraphDefinition::nodes() const {
  const Visit visit(*this);
  Tree& tree = *visit.tree;
  std::vector<GraphNode> nodes;
  for (const Tree::Index node : nodes_of(tree, visit.index)) nodes.push_back(GraphAccess::node(tree, node));
  return nodes;
}

std::vector<std::pair<GraphNode, GraphNode>> GraphDefinition::edges() const {
  const Visit visit(*this);
  Tree& tree = *visit.tree;
  std::vector<std::pair<GraphNode, GraphNode>> edges;
  for (const auto& [from, to] : edges_of(tree, visit.index))
    edges.emplace_back(GraphAccess::node(tree, from), GraphAccess::node(tree, to));
  return edges;
}

Graph GraphDefinition::instantiate(const GraphCompleteOptions& options) const {
  return detail::instantiate(Place(*this), options);
}

void detail::debug_dot_print(const Place& place, const std::string& path,
                             const GraphDebugPrintOptions& options) {
  if (path.find('\0') != std::string::npos) throw std::invalid_argument("the path has a null character");
  const auto bits = std::bit_cast<std::array<bool, sizeof(options)>>(options);
  unsigned flags = 0;
  for (std::size_t bit = 0; bit < bits.size(); ++bit) flags |= static_cast<unsigned>(bits[bit]) << bit;
  const Visit visit(place);
  if (visit.tree->has_failed_body) Place::throw_invalid();
  const CUresult code = cu::GraphDebugDotPrint.attempt(visit.graph(), path.c_str(), flags);
  if (code == CUDA_ERROR_OPERATING_SYSTEM)
    throw_cuda_error(code, cu::GraphDebugDotPrint.name(), cat("cannot write ", path));
  cu::GraphDebugDotPrint.check(code);
}

void GraphDefinition::debug_dot_print(const std::string& path, const GraphDebugPrintOptions& options) const {
  detail::debug_dot_print(Place(*this), path, options);
}

CUgraph GraphDefinition::handle() const {
  const Visit visit(*this);
  visit.tree->expose();
  return visit.graph();
}

void GraphDefinition::close(CloseOptions options) const {
  if (GraphAccess::index(*this) != Tree::kRoot && !is_closed())
    throw Error("this graph belongs to a node; destroy that node, or close the outermost graph");
  static_cast<const Handle&>(*this).close(options);
}

}  // namespace tenure
