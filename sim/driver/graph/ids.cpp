#include "driver/graph/ids.hpp"

#include "driver/graph/executable.hpp"
#include "driver/graph/graph.hpp"

using namespace sim;

CUresult cuGraphExecGetId(CUgraphExec executable, unsigned* id) {
  return api([&] { arg(id) = lookup<Executable>(executable)->id; });
}

CUresult cuGraphGetId(CUgraph graph, unsigned* id) {
  return api([&] { arg(id) = lookup<Graph>(graph)->id; });
}

CUresult cuGraphNodeGetLocalId(CUgraphNode node, unsigned* id) {
  return api([&] { arg(id) = lookup<Node>(node)->local_id; });
}

CUresult cuGraphNodeGetToolsId(CUgraphNode handle, unsigned long long* id) {
  return api([&] {
    const auto node = lookup<Node>(handle);
    arg(id) = std::uint64_t{node->graph->id} << 32 | node->local_id;
  });
}
