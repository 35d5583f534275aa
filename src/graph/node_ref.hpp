// Between the public definitions and nodes, and the entries behind them.
#pragma once

#include "graph/table.hpp"

namespace tenure::detail {

struct GraphAccess {
  static GraphTable::Index index(const GraphPoint& point) noexcept { return point.index_; }
  static std::uint64_t serial(const GraphPoint& point) noexcept { return point.serial_; }

  // The next three need the table's mutex.
  static GraphDefinition definition(GraphTable& table, GraphTable::Index index) noexcept {
    GraphDefinition definition(nullptr);
    point_to(definition, table, index);
    return definition;
  }
  template <class Node = GraphNode>
  static Node node(GraphTable& table, GraphTable::Index index) {
    Node node;
    node.type_ = table.type(index);
    point_to(node, table, index);
    return node;
  }
  static void point_to(GraphPoint& point, GraphTable& table, GraphTable::Index index) noexcept {
    Access::attach(point, table);
    point.index_ = index;
    point.serial_ = table[index].serial;
  }
};

// A reference to a node or a graph: an entry of a table, with a hold on that table for the length of a call.
struct NodeRef {
  // Throws if the graph is closed.
  explicit NodeRef(const GraphPoint& point);
  NodeRef(GraphTable& table, GraphTable::Index index, std::uint64_t serial)
      : table(table), index(index), serial(serial) {}

  // Throws if the entry is gone. Needs the table's mutex.
  void require_valid() const {
    if (!table->contains(index, serial)) [[unlikely]]
      throw_invalid();
  }
  [[noreturn]] static void throw_invalid();

  Hold<GraphTable> table;
  GraphTable::Index index;
  std::uint64_t serial;
};

// A NodeRef that is valid, with its table locked.
class LockedNodeRef : public NodeRef {
 public:
  explicit LockedNodeRef(const GraphPoint& point, ContextState* context = nullptr)
      : LockedNodeRef(NodeRef(point), context) {}
  explicit LockedNodeRef(NodeRef ref, ContextState* context = nullptr)
      : NodeRef(std::move(ref)), lock_(*table, context) {
    require_valid();
  }

  CUgraph graph() const noexcept { return table->graph(index); }
  CUgraphNode node() const noexcept { return table->node(index); }
  Garbage& garbage() noexcept { return lock_.garbage; }
  // The handle of a node that is to be joined to this entry by an edge. Throws unless it can be.
  CUgraphNode sibling(const GraphNode& other) const;

 private:
  TableLock lock_;
};

// What definitions and builders share.
Graph instantiate(const NodeRef& ref, const GraphCompleteOptions& options);
void update(const Graph& graph, const NodeRef& source);
void debug_dot_print(const NodeRef& ref, const std::string& path, const GraphDebugPrintOptions& options);

}  // namespace tenure::detail
