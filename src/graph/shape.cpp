#include "graph/shape.hpp"

#include <algorithm>

namespace tenure::detail {
namespace {

using Index = GraphTable::Index;

Color scramble(Color color) noexcept {
  color = (color + 1) * 0x9e3779b97f4a7c15;
  return color ^ (color >> 29);
}

struct Vertex {
  Color before = 0;  // Sums over the nodes that it follows, and over those that follow it.
  Color after = 0;
  std::size_t waiting = 0;
  SmallVector<Index, 2> next;
};

// Returns false if there is a cycle.
bool sum_over_edges(const std::vector<Index>& nodes, const std::vector<std::pair<Index, Index>>& edges,
                    std::vector<Vertex>& vertices) {
  for (const auto& [from, to] : edges) {
    vertices[from].next.push_back(to);
    ++vertices[to].waiting;
  }
  std::vector<Index> sorted;
  std::ranges::copy_if(nodes, std::back_inserter(sorted),
                       [&](Index node) { return vertices[node].waiting == 0; });
  for (std::size_t at = 0; at < sorted.size(); ++at) {
    const Vertex& vertex = vertices[sorted[at]];
    for (const Index next : vertex.next) {
      vertices[next].before += scramble(vertex.before);
      if (--vertices[next].waiting == 0) sorted.push_back(next);
    }
  }
  for (std::size_t at = sorted.size(); at-- > 0;) {
    Vertex& vertex = vertices[sorted[at]];
    for (const Index next : vertex.next) vertex.after += scramble(vertices[next].after);
  }
  return sorted.size() == nodes.size();
}

}  // namespace

Color color_within(Color node, std::size_t ordinal) noexcept { return scramble(scramble(node) + ordinal); }

std::vector<Index> nodes_of(GraphTable& table, Index graph) {
  std::size_t count = 0;
  cu::GraphGetNodes(table.graph(graph), nullptr, &count);
  std::vector<CUgraphNode> handles(count);
  if (count > 0) cu::GraphGetNodes(table.graph(graph), handles.data(), &count);
  std::vector<Index> nodes(count);
  for (std::size_t node = 0; node < count; ++node) nodes[node] = table.find(graph, handles[node]);
  return nodes;
}

std::vector<std::pair<Index, Index>> edges_of(GraphTable& table, Index graph) {
  std::size_t count = 0;
  cu::GraphGetEdges(table.graph(graph), nullptr, nullptr, nullptr, &count);
  std::vector<CUgraphNode> from(count);
  std::vector<CUgraphNode> to(count);
  std::vector<CUgraphEdgeData> data(count);
  if (count > 0) cu::GraphGetEdges(table.graph(graph), from.data(), to.data(), data.data(), &count);
  std::vector<std::pair<Index, Index>> edges(count);
  for (std::size_t edge = 0; edge < count; ++edge)
    edges[edge] = {table.find(graph, from[edge]), table.find(graph, to[edge])};
  return edges;
}

Shape::Shape(GraphTable& table, Index top, Color top_color) : colors(table.size()) {
  std::vector<Vertex> vertices;
  bool opaque = false;
  colors[top] = top_color;
  for (std::vector<Index> graphs{top}; !graphs.empty();) {
    const Index graph = graphs.back();
    graphs.pop_back();
    const std::vector<Index> nodes = nodes_of(table, graph);
    const auto edges = edges_of(table, graph);
    for (const Index node : nodes) {
      if (table.type(node) == GraphNodeType::graph) table.child_graph(node);
      opaque |= table.type(node) == GraphNodeType::conditional && !table[node].conditional;
    }
    vertices.resize(table.size());
    colors.resize(table.size());
    has_cycle |= !sum_over_edges(nodes, edges, vertices);
    for (const Index node : nodes) {
      colors[node] = scramble(scramble(colors[graph] + vertices[node].before) + vertices[node].after);
      std::size_t ordinal = 0;
      for (Index inner = table[node].first; inner != GraphTable::kNone; inner = table[inner].next) {
        if (table[inner].role != GraphTable::Role::graph) continue;
        colors[inner] = color_within(colors[node], ordinal++);
        graphs.push_back(inner);
      }
    }
  }
  order = table.subtree(top);
  for (const Index index : order) {
    if (opaque) {
      colors[index] = 0;
    } else if (table[index].role == GraphTable::Role::loose) {
      colors[index] = colors[table[index].parent];
    }
  }
}

}  // namespace tenure::detail
