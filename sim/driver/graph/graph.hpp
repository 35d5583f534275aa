// Graph definitions. Nothing here recurses, since graphs may be nested to any depth.
#pragma once

#include <set>

#include "driver/graph/user_object.hpp"
#include "driver/queue/stream.hpp"

namespace sim {

struct Graph;

struct Edge {
  Node* node;  // The other end.
  CUgraphEdgeData data;
};

struct Node : Object {
  using Handle = CUgraphNode;
  static constexpr Kind kind = Kind::node;

  const std::uint64_t id = next_sequence();
  unsigned local_id = 0;   // How many nodes its graph had been given before it.
  Graph* graph = nullptr;  // Null once it is destroyed.
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
  TaskPtr task;
  std::vector<std::shared_ptr<Graph>> bodies;  // A child graph, or a conditional's bodies.
  // An edge has one number at both ends, so they keep the order in which they were made.
  std::map<std::uint64_t, Edge> dependencies;
  std::map<std::uint64_t, Edge> dependents;
};

struct Condition {
  CUgraphConditionalHandle handle = 0;
  std::optional<unsigned> reset_to;  // At each launch.
  bool used = false;
};

struct Graph : Object {
  using Handle = CUgraph;
  static constexpr Kind kind = Kind::graph;

  // Destroys its nodes and the graphs in them.
  void close() override;
  // Allocations and conditionals allow no copies of the graph, and only one executable at a time.
  bool is_unique() const { return memory_nodes || conditional_nodes; }

  const unsigned id = next_sequence();
  unsigned nodes_added = 0;
  std::map<std::uint64_t, std::shared_ptr<Node>> nodes;  // By id.
  bool embedded = false;                                 // Whether a node owns it.
  bool capturing = false;
  References references;
  std::vector<std::shared_ptr<Condition>> conditions;
  std::size_t memory_nodes = 0;
  std::size_t conditional_nodes = 0;
  std::set<CUdeviceptr> freed;  // By its free nodes.
  std::weak_ptr<Object> executable;
  // For a clone, its nodes' ids by their originals'.
  std::unordered_map<std::uint64_t, std::uint64_t> copies;
};

std::shared_ptr<Graph> create_graph();
std::shared_ptr<Graph> clone(const Graph& original);
// The graph and all that are nested in it, parents first.
std::vector<const Graph*> family_of(const Graph& graph);

// Checks that the nodes are distinct, and the graph's own.
std::vector<Link> links_to(const Graph& graph, const CUgraphNode* nodes, const CUgraphEdgeData* data,
                           std::size_t count);
std::shared_ptr<Node> add_node(Graph& graph, const std::vector<Link>& dependencies, TaskPtr task);
void destroy_node(Node& node);

void check_edge_data(const CUgraphEdgeData& data);
bool is_plain(const CUgraphEdgeData& data);
// The edge's number, or zero.
std::uint64_t find_edge(const Node& from, const Node& to);
void connect(Node& from, Node& to, const CUgraphEdgeData& data);

}  // namespace sim
