#include "driver/graph/graph.hpp"

#include <utility>

namespace sim {
namespace {

void count_node(Graph& graph, CUgraphNodeType type, int change) {
  if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC || type == CU_GRAPH_NODE_TYPE_MEM_FREE)
    graph.memory_nodes += change;
  if (type == CU_GRAPH_NODE_TYPE_CONDITIONAL) graph.conditional_nodes += change;
}

}  // namespace

void Graph::close() {
  std::vector<std::shared_ptr<Graph>> nested;
  const auto empty = [&](Graph& graph) {
    for (const auto& [id, node] : std::exchange(graph.nodes, {})) {
      for (auto& body : std::exchange(node->bodies, {})) nested.push_back(std::move(body));
      node->graph = nullptr;
      node->task.reset();
      close_handle(node->handle);
    }
    graph.references.clear();
    graph.conditions.clear();
  };
  empty(*this);
  while (!nested.empty()) {
    const std::shared_ptr<Graph> graph = std::move(nested.back());
    nested.pop_back();
    empty(*graph);
    close_handle(graph->handle);
  }
}

std::shared_ptr<Graph> create_graph() {
  auto graph = std::make_shared<Graph>();
  publish(graph);
  return graph;
}

std::vector<const Graph*> family_of(const Graph& graph) {
  std::vector<const Graph*> family{&graph};
  for (std::size_t next = 0; next < family.size(); ++next) {
    for (const auto& [id, node] : family[next]->nodes) {
      for (const auto& body : node->bodies) family.push_back(body.get());
    }
  }
  return family;
}

std::shared_ptr<Graph> clone(const Graph& original) {
  const std::vector<const Graph*> family = family_of(original);
  for (const Graph* member : family) {
    require(!member->is_unique(), "a graph with allocations or conditionals cannot be copied",
            CUDA_ERROR_NOT_SUPPORTED);
  }
  // Made in the order of `family`.
  std::vector<std::shared_ptr<Graph>> clones{create_graph()};
  for (std::size_t i = 0; i < family.size(); ++i) {
    Graph& copy = *clones[i];
    copy.references = family[i]->references;
    for (const auto& [id, node] : family[i]->nodes) {
      const auto twin = add_node(copy, {}, node->task);
      copy.copies[id] = twin->id;
      if (node->bodies.empty()) continue;
      twin->bodies.push_back(clones.emplace_back(create_graph()));
      clones.back()->embedded = true;
    }
    for (const auto& [id, node] : family[i]->nodes) {
      for (const auto& [number, edge] : node->dependencies) {
        connect(*copy.nodes[copy.copies[edge.node->id]], *copy.nodes[copy.copies[id]], edge.data);
      }
    }
  }
  return clones.front();
}

std::vector<Link> links_to(const Graph& graph, const CUgraphNode* nodes, const CUgraphEdgeData* data,
                           std::size_t count) {
  require(nodes || !count, "the dependencies are null");
  std::vector<Link> links;
  std::set<CUgraphNode> seen;
  for (std::size_t i = 0; i < count; ++i) {
    const Link& link = links.emplace_back(Link{lookup<Node>(nodes[i]), data ? data[i] : CUgraphEdgeData{}});
    require(link.node->graph == &graph, "a dependency is a node of another graph");
    require(seen.insert(nodes[i]).second, "a dependency is given twice");
    check_edge_data(link.data);
  }
  return links;
}

std::shared_ptr<Node> add_node(Graph& graph, const std::vector<Link>& dependencies, TaskPtr task) {
  const CUgraphNodeParams params = task->describe();
  if (params.type == CU_GRAPH_NODE_TYPE_MEM_FREE) {
    require(graph.freed.insert(params.free.dptr).second, "the graph already frees that allocation");
  }
  auto node = std::make_shared<Node>();
  node->graph = &graph;
  node->local_id = graph.nodes_added++;
  node->type = params.type;
  node->task = std::move(task);
  publish(node);
  graph.nodes.emplace_hint(graph.nodes.end(), node->id, node);
  count_node(graph, node->type, 1);
  for (const Link& link : dependencies) {
    if (link.node->graph == &graph) connect(*link.node, *node, link.data);
  }
  return node;
}

void destroy_node(Node& node) {
  for (const auto& [number, edge] : std::exchange(node.dependencies, {})) edge.node->dependents.erase(number);
  for (const auto& [number, edge] : std::exchange(node.dependents, {})) edge.node->dependencies.erase(number);
  for (const auto& body : std::exchange(node.bodies, {})) close_handle(body->handle);
  node.task.reset();
  count_node(*node.graph, node.type, -1);
  std::exchange(node.graph, nullptr)->nodes.erase(node.id);
  close_handle(node.handle);
}

void check_edge_data(const CUgraphEdgeData& data) {
  require(data.type <= CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC && data.to_port == 0 &&
              data.from_port <= CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER,
          "an edge has an unknown type or port");
}

bool is_plain(const CUgraphEdgeData& data) { return !data.type && !data.from_port; }

std::uint64_t find_edge(const Node& from, const Node& to) {
  const bool forward = from.dependents.size() < to.dependencies.size();
  for (const auto& [number, edge] : forward ? from.dependents : to.dependencies) {
    if (edge.node == (forward ? &to : &from)) return number;
  }
  return 0;
}

void connect(Node& from, Node& to, const CUgraphEdgeData& data) {
  const std::uint64_t number = next_sequence();
  from.dependents[number] = {&to, data};
  to.dependencies[number] = {&from, data};
}

}  // namespace sim
