// The structure of graphs: their making and end, and their edges.
#include <algorithm>
#include <cstdio>

#include "driver/graph/graph.hpp"

using namespace sim;

namespace {

struct Row {
  CUgraphNode from;
  CUgraphNode to;
  CUgraphEdgeData data;
};

// Gives the count where no array is passed; else fills the arrays, and pads them with nulls.
void list(const std::vector<Row>& rows, CUgraphNode* from, CUgraphNode* to, CUgraphEdgeData* data,
          std::size_t* count) {
  const std::size_t room = arg(count);
  require(from || !data, "edge data needs the nodes too");
  for (std::size_t i = 0; from && i < room; ++i) {
    const Row row = i < rows.size() ? rows[i] : Row{};
    require(data || is_plain(row.data), "an edge has data", CUDA_ERROR_LOSSY_QUERY);
    from[i] = row.from;
    if (to) to[i] = row.to;
    if (data) data[i] = row.data;
  }
  *count = from ? std::min(room, rows.size()) : rows.size();
}

// Asking only for the count takes constant time.
void list_neighbors(const std::map<std::uint64_t, Edge>& edges, CUgraphNode* nodes, CUgraphEdgeData* data,
                    std::size_t* count) {
  if (!nodes && !data) {
    arg(count) = edges.size();
    return;
  }
  std::vector<Row> rows;
  rows.reserve(edges.size());
  for (const auto& [number, edge] : edges) rows.push_back({handle_of(*edge.node), nullptr, edge.data});
  list(rows, nodes, nullptr, data, count);
}

std::vector<Row> nodes_of(CUgraph handle, bool roots) {
  std::vector<Row> rows;
  for (const auto& [id, node] : lookup<Graph>(handle)->nodes) {
    if (!roots || node->dependencies.empty()) rows.push_back({handle_of(*node)});
  }
  return rows;
}

using Ends = std::pair<Node*, Node*>;

std::vector<Ends> ends_in(const Graph& graph, const CUgraphNode* from, const CUgraphNode* to,
                          std::size_t count, bool connected) {
  require((from && to) || !count, "a pointer argument is null");
  std::vector<Ends> ends;
  std::set<Ends> seen;
  for (std::size_t i = 0; i < count; ++i) {
    const auto [a, b] = ends.emplace_back(lookup<Node>(from[i]).get(), lookup<Node>(to[i]).get());
    require(a->graph == &graph && b->graph == &graph, "a node is of another graph");
    require(a != b && seen.insert({a, b}).second, "an edge is a loop, or is given twice");
    require((find_edge(*a, *b) != 0) == connected,
            connected ? "there is no such edge" : "the edge exists already");
  }
  return ends;
}

void check_removable(const Graph& graph) {
  require(!graph.memory_nodes, "nothing can be removed from a graph with allocations",
          CUDA_ERROR_NOT_SUPPORTED);
}

std::string dot_of(const Graph& root) {
  constexpr std::array types{"KERNEL",     "MEMCPY",       "MEMSET", "HOST", "GRAPH",     "EMPTY",
                             "EVENT_WAIT", "EVENT_RECORD", "",       "",     "MEM_ALLOC", "MEM_FREE",
                             "",           "CONDITIONAL"};
  std::string dot = "digraph dot {\n";
  for (const Graph* graph : family_of(root)) {
    dot += text("subgraph cluster_", graph->handle, " {\nlabel=\"graph ", Hex{graph->handle}, "\";\n");
    for (const auto& [id, node] : graph->nodes) {
      dot += text("node_", id, " [shape=\"box\" label=\"", types[node->type], "\\n", node->task->summary());
      for (const auto& body : node->bodies) dot += text("\\ngraph ", Hex{body->handle});
      dot += "\"];\n";
      for (const auto& [number, edge] : node->dependencies)
        dot += text("node_", edge.node->id, " -> node_", id, ";\n");
    }
    dot += "}\n";
  }
  return dot + "}\n";
}

}  // namespace

CUresult cuGraphCreate(CUgraph* handle, unsigned flags) {
  return api([&] {
    auto& result = arg(handle);
    require(flags == 0, "the flags must be 0");
    result = handle_of(*create_graph());
  });
}

CUresult cuGraphDestroy(CUgraph handle) {
  return api([&] {
    const auto graph = lookup<Graph>(handle);
    require(!graph->embedded, "the graph belongs to a node");
    require(!graph->capturing, "the graph is being captured", CUDA_ERROR_ILLEGAL_STATE);
    close_handle(graph->handle);
  });
}

CUresult cuGraphClone(CUgraph* handle, CUgraph original) {
  return api([&] {
    auto& result = arg(handle);
    result = handle_of(*clone(*lookup<Graph>(original)));
  });
}

CUresult cuGraphNodeFindInClone(CUgraphNode* node, CUgraphNode original, CUgraph handle) {
  return api([&] {
    const auto graph = lookup<Graph>(handle);
    const auto copy = graph->copies.find(lookup<Node>(original)->id);
    require(copy != graph->copies.end() && graph->nodes.contains(copy->second),
            "the graph has no clone of the node");
    arg(node) = handle_of(*graph->nodes[copy->second]);
  });
}

CUresult cuGraphDestroyNode(CUgraphNode handle) {
  return api([&] {
    const auto node = lookup<Node>(handle);
    check_removable(*node->graph);
    destroy_node(*node);
  });
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
  return api([&] { arg(type) = lookup<Node>(node)->type; });
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  return api([&] { list(nodes_of(graph, false), nodes, nullptr, nullptr, count); });
}

CUresult cuGraphGetRootNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  return api([&] { list(nodes_of(graph, true), nodes, nullptr, nullptr, count); });
}

CUresult cuGraphGetEdges(CUgraph graph, CUgraphNode* from, CUgraphNode* to, CUgraphEdgeData* data,
                         size_t* count) {
  return api([&] {
    require(!from == !to, "both ends must be asked for, or neither");
    std::vector<Row> rows;
    for (const auto& [id, node] : lookup<Graph>(graph)->nodes) {
      for (const auto& [number, edge] : node->dependents)
        rows.push_back({handle_of(*node), handle_of(*edge.node), edge.data});
    }
    list(rows, from, to, data, count);
  });
}

CUresult cuGraphNodeGetDependencies(CUgraphNode node, CUgraphNode* nodes, CUgraphEdgeData* data,
                                    size_t* count) {
  return api([&] { list_neighbors(lookup<Node>(node)->dependencies, nodes, data, count); });
}

CUresult cuGraphNodeGetDependentNodes(CUgraphNode node, CUgraphNode* nodes, CUgraphEdgeData* data,
                                      size_t* count) {
  return api([&] { list_neighbors(lookup<Node>(node)->dependents, nodes, data, count); });
}

CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode* from, const CUgraphNode* to,
                                const CUgraphEdgeData* data, size_t count) {
  return api([&] {
    const std::vector<Ends> ends = ends_in(*lookup<Graph>(graph), from, to, count, false);
    if (data) std::for_each(data, data + count, check_edge_data);
    for (std::size_t i = 0; i < count; ++i)
      connect(*ends[i].first, *ends[i].second, data ? data[i] : CUgraphEdgeData{});
  });
}

CUresult cuGraphRemoveDependencies(CUgraph handle, const CUgraphNode* from, const CUgraphNode* to,
                                   const CUgraphEdgeData*, size_t count) {
  return api([&] {
    const auto graph = lookup<Graph>(handle);
    check_removable(*graph);
    for (const auto& [a, b] : ends_in(*graph, from, to, count, true)) {
      const std::uint64_t number = find_edge(*a, *b);
      a->dependents.erase(number);
      b->dependencies.erase(number);
    }
  });
}

CUresult cuGraphDebugDotPrint(CUgraph graph, const char* path, unsigned) {
  return api([&] {
    const std::string dot = dot_of(*lookup<Graph>(graph));
    std::FILE* file = std::fopen(&arg(path), "we");
    const bool written = file && std::fputs(dot.c_str(), file) >= 0;
    if (!file || std::fclose(file) != 0 || !written)
      fail(CUDA_ERROR_OPERATING_SYSTEM, text("cannot write ", path));
  });
}
