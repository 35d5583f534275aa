// Between the public definitions and nodes, and the entries behind them.
#pragma once

#include "graph/table.hpp"

namespace tenure::detail {

struct GraphAccess {
  static Tree::Index index(const GraphPoint& point) noexcept { return point.index_; }
  static std::uint64_t serial(const GraphPoint& point) noexcept { return point.serial_; }

  // These need the tree's mutex.
  static GraphDefinition definition(Tree& tree, Tree::Index index) noexcept {
    GraphDefinition definition(nullptr);
    point_to(definition, tree, index);
    return definition;
  }
  template <class Node = GraphNode>
  static Node node(Tree& tree, Tree::Index index) {
    Node node;
    node.type_ = tree.type(index);
    point_to(node, tree, index);
    return node;
  }
  static void point_to(GraphPoint& point, Tree& tree, Tree::Index index) noexcept {
    Access::attach(point, tree);
    point.index_ = index;
    point.serial_ = tree[index].serial;
  }
};

// An entry of a tree, which is held for the length of a call.
struct Place {
  // Throws if the graph is closed.
  explicit Place(const GraphPoint& point);
  Place(Tree& tree, Tree::Index index, std::uint64_t serial) : tree(tree), index(index), serial(serial) {}

  // Throws if the entry is gone. Needs the tree's mutex.
  void require_valid() const {
    if (!tree->contains(index, serial)) [[unlikely]]
      throw_invalid();
  }
  [[noreturn]] static void throw_invalid();

  Hold<Tree> tree;
  Tree::Index index;
  std::uint64_t serial;
};

// A place that is valid, with its tree locked.
class Visit : public Place {
 public:
  explicit Visit(const GraphPoint& point, ContextState* context = nullptr) : Visit(Place(point), context) {}
  explicit Visit(Place place, ContextState* context = nullptr)
      : Place(std::move(place)), lock_(*tree, context) {
    require_valid();
  }

  CUgraph graph() const noexcept { return tree->graph(index); }
  CUgraphNode node() const noexcept { return tree->node(index); }
  Garbage& garbage() noexcept { return lock_.garbage; }
  // The handle of a node that is to be joined to this place by an edge. Throws unless it can be.
  CUgraphNode sibling(const GraphNode& other) const;

 private:
  TreeLock lock_;
};

// What definitions and builders share.
Graph instantiate(const Place& place, const GraphCompleteOptions& options);
void update(const Graph& graph, const Place& source);
void debug_dot_print(const Place& place, const std::string& path, const GraphDebugPrintOptions& options);

}  // namespace tenure::detail
