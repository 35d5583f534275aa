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

Hold<GraphTable> acquire_table(const GraphPoint& point) {
  auto& table = peek<GraphTable>(point);
  if (table.is_closed()) [[unlikely]]
    throw ClosedError("this graph or node is invalid: its GraphDefinition has been closed");
  return acquire_record(table);
}

// Where a new node goes. Added at a node, it follows that node; added at a graph, it follows nothing.
class Position {
 public:
  explicit Position(const NodeRef& ref)
      : graph(ref.table->graph_at(ref.index)),
        node_(ref.index != graph ? ref.table->node(ref.index) : nullptr) {}
  GraphTable::Dependencies after() const noexcept { return {&node_, nullptr, node_ != nullptr ? 1U : 0U}; }

  const GraphTable::Index graph;

 private:
  CUgraphNode node_;
};

template <class Node>
Node add(const GraphPoint& point, NodeParams&& params) {
  LockedNodeRef locked(point, params.context);
  const Position position(locked);
  GraphTable& table = *locked.table;
  return GraphAccess::node<Node>(table,
                                 table.add(position.graph, position.after(), params, locked.garbage()));
}

ConditionalNode add_conditional(const GraphPoint& point, const GraphCondition& condition,
                                GraphConditionalType type, unsigned count) {
  NodeParams params = conditional_params(nullptr, condition, type, count);
  LockedNodeRef locked(point, params.context);
  const Position position(locked);
  GraphTable& table = *locked.table;
  return GraphAccess::node<ConditionalNode>(
      table, table.add_conditional(position.graph, position.after(), params, condition, locked.garbage()));
}

}  // namespace

NodeRef::NodeRef(const GraphPoint& point)
    : table(acquire_table(point)), index(GraphAccess::index(point)), serial(GraphAccess::serial(point)) {}

void NodeRef::throw_invalid() {
  throw ClosedError(
      "this graph or node is invalid: it has been destroyed, or a node around it was destroyed or updated, "
      "or its capture failed");
}

CUgraphNode LockedNodeRef::sibling(const GraphNode& other) const {
  const GraphTable::Index at = GraphAccess::index(other);
  const bool same_table = &peek<GraphTable>(other) == table.get();
  if (same_table && !table->contains(at, GraphAccess::serial(other))) throw_invalid();
  if (!same_table || table->graph_at(at) != table->graph_at(index))
    throw std::invalid_argument(
        "this is a node of another graph; an edge joins nodes of the same GraphDefinition");
  return table->node(at);
}

bool GraphPoint::is_valid() const {
  if (is_closed() || phase() == Phase::forked) return false;
  auto& table = peek<GraphTable>(*this);
  if (!table.try_hold()) return false;
  const auto hold = Hold<GraphTable>::adopt(&table);
  const GilRelease gil_release;
  const std::lock_guard lock(table.mutex);
  return table.contains(index_, serial_);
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
  KernelNodeParams launch(current, config, kernel, arguments);
  LockedNodeRef locked(*this, current != nullptr ? nullptr : launch.params.context);
  const Position position(locked);
  GraphTable& table = *locked.table;
  const GraphTable::Index added =
      table.add(position.graph, position.after(), launch.params, locked.garbage());
  try {
    set_scheduling(table.node(added), config);
  } catch (const CudaError&) {
    table.destroy(added, locked.garbage());
    throw;
  }
  return GraphAccess::node<KernelNode>(table, added);
}

MemcpyNode GraphPoint::memcpy(const GraphOperand& dst, const GraphOperand& src, std::size_t size) const {
  return add<MemcpyNode>(*this, memcpy_params(nullptr, dst, src, size));
}

MemsetNode GraphPoint::memset(const GraphOperand& dst, const MemsetPattern& pattern) const {
  return add<MemsetNode>(*this, memset_params(nullptr, dst, pattern));
}

HostCallbackNode GraphPoint::callback(HostFunction function) const {
  return add<HostCallbackNode>(*this, host_params(std::move(function)));
}

EventNode GraphPoint::record(const Event& event) const {
  return add<EventNode>(*this, event_params(GraphNodeType::event_record, event));
}

EventNode GraphPoint::wait(const Event& event) const {
  return add<EventNode>(*this, event_params(GraphNodeType::wait_event, event));
}

AllocNode GraphPoint::allocate(std::size_t size, const GraphAllocOptions& options) const {
  return add<AllocNode>(*this, alloc_params(size, options));
}

FreeNode GraphPoint::deallocate(CUdeviceptr address) const {
  NodeParams params(CU_GRAPH_NODE_TYPE_MEM_FREE, &context_for_node());
  params.native.free.dptr = address;
  return add<FreeNode>(*this, std::move(params));
}

ChildGraphNode GraphPoint::embed(const GraphDefinition& child) const {
  const NodeRef ref(*this);
  const NodeRef source(child);
  GraphTable& table = *ref.table;
  TableLock lock(table, *source.table, &context_for_node());
  ref.require_valid();
  source.require_valid();
  const Position position(ref);
  return GraphAccess::node<ChildGraphNode>(
      table, table.embed(position.graph, position.after(), *source.table, source.index, lock.garbage));
}

GraphNode GraphPoint::join(const std::vector<GraphNode>& others) const {
  NodeParams params(CU_GRAPH_NODE_TYPE_EMPTY);
  LockedNodeRef locked(*this);
  const Position position(locked);
  std::vector<CUgraphNode> nodes(position.after().nodes, position.after().nodes + position.after().count);
  std::unordered_set<CUgraphNode> seen(nodes.begin(), nodes.end());
  for (const GraphNode& other : others) {
    CUgraphNode node = locked.sibling(other);
    if (seen.insert(node).second) nodes.push_back(node);
  }
  GraphTable& table = *locked.table;
  return GraphAccess::node(
      table, table.add(position.graph, {nodes.data(), nullptr, nodes.size()}, params, locked.garbage()));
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
  const auto table = make<GraphTable>();
  const TableLock lock(*table);
  CUgraph graph = nullptr;
  cu::GraphCreate(&graph, 0);
  table->set_root(graph, true);
  GraphAccess::point_to(*this, *table, GraphTable::kRoot);
}

GraphNode GraphDefinition::empty() const { return join({}); }

GraphCondition GraphDefinition::create_condition(std::optional<unsigned> default_value) const {
  ContextState& context = context_for_node();
  const LockedNodeRef locked(*this, &context);
  return locked.table->create_condition(locked.index, context, default_value);
}

std::vector<GraphNode> GraphDefinition::nodes() const {
  const LockedNodeRef locked(*this);
  GraphTable& table = *locked.table;
  std::vector<GraphNode> nodes;
  for (const GraphTable::Index node : nodes_of(table, locked.index))
    nodes.push_back(GraphAccess::node(table, node));
  return nodes;
}

std::vector<std::pair<GraphNode, GraphNode>> GraphDefinition::edges() const {
  const LockedNodeRef locked(*this);
  GraphTable& table = *locked.table;
  std::vector<std::pair<GraphNode, GraphNode>> edges;
  for (const auto& [from, to] : edges_of(table, locked.index))
    edges.emplace_back(GraphAccess::node(table, from), GraphAccess::node(table, to));
  return edges;
}

Graph GraphDefinition::instantiate(const GraphCompleteOptions& options) const {
  return detail::instantiate(NodeRef(*this), options);
}

void detail::debug_dot_print(const NodeRef& ref, const std::string& path,
                             const GraphDebugPrintOptions& options) {
  if (path.find('\0') != std::string::npos) throw std::invalid_argument("the path has a null character");
  const auto bits = std::bit_cast<std::array<bool, sizeof(options)>>(options);
  unsigned flags = 0;
  for (std::size_t bit = 0; bit < bits.size(); ++bit) flags |= static_cast<unsigned>(bits[bit]) << bit;
  const LockedNodeRef locked(ref);
  if (locked.table->has_failed_body) NodeRef::throw_invalid();
  const CUresult code = cu::GraphDebugDotPrint.attempt(locked.graph(), path.c_str(), flags);
  if (code == CUDA_ERROR_OPERATING_SYSTEM)
    throw_cuda_error(code, cu::GraphDebugDotPrint.name(), cat("cannot write ", path));
  cu::GraphDebugDotPrint.check(code);
}

void GraphDefinition::debug_dot_print(const std::string& path, const GraphDebugPrintOptions& options) const {
  detail::debug_dot_print(NodeRef(*this), path, options);
}

CUgraph GraphDefinition::handle() const {
  const LockedNodeRef locked(*this);
  locked.table->expose();
  return locked.graph();
}

unsigned GraphDefinition::id() const {
  unsigned id = 0;
  cu::GraphGetId(LockedNodeRef(*this).graph(), &id);
  return id;
}

void GraphDefinition::close(CloseOptions options) const {
  if (GraphAccess::index(*this) != GraphTable::kRoot && !is_closed())
    throw Error("this graph belongs to a node; destroy that node, or close the outermost graph");
  static_cast<const Handle&>(*this).close(options);
}

}  // namespace tenure
