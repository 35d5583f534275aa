// The edges of one node.
#include "graph/edges.hpp"

#include <algorithm>
#include <unordered_set>

#include "graph/node_ref.hpp"

namespace tenure {

using namespace detail;

namespace {

using Side = GraphNode::Side;

// As the driver takes and gives them.
struct Edges {
  std::size_t size() const noexcept { return from.size(); }
  void resize(std::size_t count) {
    from.resize(count);
    to.resize(count);
    data.resize(count);
  }
  void push_back(CUgraphNode node, Side side, CUgraphNode neighbor, CUgraphEdgeData kind = {}) {
    from.push_back(side == Side::pred ? neighbor : node);
    to.push_back(side == Side::pred ? node : neighbor);
    data.push_back(kind);
  }
  const std::vector<CUgraphNode>& ends(Side side) const noexcept { return side == Side::pred ? from : to; }
  template <class Function>
  CUresult apply(Function& function, CUgraph graph) const {
    return size() > 0 ? function.attempt(graph, from.data(), to.data(), data.data(), size()) : CUDA_SUCCESS;
  }

  std::vector<CUgraphNode> from;
  std::vector<CUgraphNode> to;
  std::vector<CUgraphEdgeData> data;
};

auto& neighbor_query(Side side) {
  return side == Side::pred ? cu::GraphNodeGetDependencies : cu::GraphNodeGetDependentNodes;
}

std::size_t degree(CUgraphNode node, Side side) {
  std::size_t count = 0;
  neighbor_query(side)(node, nullptr, nullptr, &count);
  return count;
}

// Only the far ends are filled in.
Edges edges_of(CUgraphNode node, Side side) {
  Edges edges;
  std::size_t count = degree(node, side);
  edges.resize(count);
  if (count > 0)
    neighbor_query(side)(node, (side == Side::pred ? edges.from : edges.to).data(), edges.data.data(),
                         &count);
  edges.resize(count);
  return edges;
}

// At least those edges of `node` that lead to `neighbors`. They are read from whichever end has fewer, so
// that adding a node's edges one by one does not take quadratic time.
Edges edges_to(CUgraphNode node, Side side, const std::unordered_set<CUgraphNode>& neighbors) {
  const Side back = side == Side::pred ? Side::succ : Side::pred;
  const std::size_t own = degree(node, side);
  std::size_t theirs = neighbors.size();
  for (auto next = neighbors.begin(); next != neighbors.end() && theirs < own; ++next)
    theirs += degree(*next, back);
  if (own <= theirs) return edges_of(node, side);
  Edges found;
  for (CUgraphNode neighbor : neighbors) {
    const Edges edges = edges_of(neighbor, back);
    for (std::size_t edge = 0; edge < edges.size(); ++edge) {
      if (edges.ends(back)[edge] == node) found.push_back(node, side, neighbor, edges.data[edge]);
    }
  }
  return found;
}

bool is_in(const GraphTable& table, const GraphNode& node) {
  return &peek<GraphTable>(node) == &table &&
         table.contains(GraphAccess::index(node), GraphAccess::serial(node));
}

enum class Change : std::uint8_t { add, remove, set };

void rewire(const GraphNode& self, Side side, const std::vector<GraphNode>& nodes, Change change) {
  const LockedNodeRef locked(self);
  GraphTable& table = *locked.table;
  std::vector<CUgraphNode> given;
  for (const GraphNode& node : nodes) {
    if (change != Change::remove) {
      given.push_back(locked.sibling(node));
      if (given.back() == locked.node()) {
        throw_cuda_error(CUDA_ERROR_INVALID_VALUE, cu::GraphAddDependencies.name(),
                         "an edge from a node to itself would be a cycle");
      }
    } else if (is_in(table, node)) {
      given.push_back(table.node(GraphAccess::index(node)));
    }
  }

  std::unordered_set<CUgraphNode> pending(given.begin(), given.end());
  const Edges present =
      change == Change::set ? edges_of(locked.node(), side) : edges_to(locked.node(), side, pending);
  Edges removed;
  for (std::size_t edge = 0; edge < present.size(); ++edge) {
    CUgraphNode neighbor = present.ends(side)[edge];
    if (change == (pending.erase(neighbor) > 0 ? Change::remove : Change::set))
      removed.push_back(locked.node(), side, neighbor, present.data[edge]);
  }
  Edges added;
  for (CUgraphNode neighbor : given) {
    if (change != Change::remove && pending.erase(neighbor) > 0)
      added.push_back(locked.node(), side, neighbor);
  }

  // Removals come first, since some graphs allow none, not even to undo an addition.
  ++table.revision;
  CUgraph graph = table.graph(table.graph_at(locked.index));
  CUresult code = removed.apply(cu::GraphRemoveDependencies, graph);
  if (code == CUDA_ERROR_NOT_SUPPORTED) {
    throw_cuda_error(code, cu::GraphRemoveDependencies.name(),
                     "nothing can be removed from a graph with allocations");
  }
  cu::GraphRemoveDependencies.check(code);
  code = added.apply(cu::GraphAddDependencies, graph);
  if (code != CUDA_SUCCESS) (void)removed.apply(cu::GraphAddDependencies, graph);
  cu::GraphAddDependencies.check(code);
}

}  // namespace

std::size_t detail::count_neighbors(const GraphNode& node, Side side) {
  const LockedNodeRef locked(node);
  return degree(locked.node(), side);
}

bool detail::has_neighbor(const GraphNode& node, Side side, const GraphNode& other) {
  const LockedNodeRef locked(node);
  if (!is_in(*locked.table, other)) return false;
  CUgraphNode handle = locked.table->node(GraphAccess::index(other));
  const Edges edges = edges_to(locked.node(), side, {handle});
  return std::ranges::count(edges.ends(side), handle) > 0;
}

std::vector<GraphNode> GraphNode::neighbors(Side side) const {
  const LockedNodeRef locked(*this);
  GraphTable& table = *locked.table;
  const Edges edges = edges_of(locked.node(), side);
  std::vector<GraphNode> nodes;
  nodes.reserve(edges.size());
  for (CUgraphNode handle : edges.ends(side))
    nodes.push_back(GraphAccess::node(table, table.find(table.graph_at(locked.index), handle)));
  return nodes;
}

void GraphNode::connect(Side side, const std::vector<GraphNode>& nodes) const {
  rewire(*this, side, nodes, Change::add);
}

void GraphNode::disconnect(Side side, const std::vector<GraphNode>& nodes) const {
  rewire(*this, side, nodes, Change::remove);
}

void GraphNode::set_neighbors(Side side, const std::vector<GraphNode>& nodes) const {
  rewire(*this, side, nodes, Change::set);
}

}  // namespace tenure
