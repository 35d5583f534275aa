// The changes that a table asks of the driver. Each either reaches the table too, or changes nothing.
#include "base/text.hpp"
#include "driver/library.hpp"
#include "graph/table.hpp"
#include "lifetime/user_object.hpp"

namespace tenure::detail {
namespace {

// How many levels of nesting the driver is given to destroy at once. It recurses.
constexpr std::size_t kSafeDepth = 256;

// An older driver refuses these nodes as invalid values, which names no cause.
void require_driver_for(const CUDA_CONDITIONAL_NODE_PARAMS& node) {
  constexpr int kVersion = 12080;
  const bool is_switch = node.type == CU_GRAPH_COND_TYPE_SWITCH;
  const int version = DriverLibrary::get().version();
  if (version >= kVersion || (!is_switch && node.size == 1)) return;
  throw_cuda_error(CUDA_ERROR_NOT_SUPPORTED, cu::GraphAddNode.name(),
                   cat(is_switch ? "switch" : "if_else", " needs a driver for CUDA ", cuda_version(kVersion),
                       " or later, and this one is for CUDA ", cuda_version(version)));
}

}  // namespace

CUgraphNode GraphTable::add_to_driver(Index graph, Dependencies after, NodeParams& params) {
  CUgraphNode node = nullptr;
  params.check(cu::GraphAddNode.attempt(&node, this->graph(graph), after.count > 0 ? after.nodes : nullptr,
                                        after.count > 0 ? after.data : nullptr, after.count, &params.native),
               cu::GraphAddNode);
  return node;
}

template <class Finish>
GraphTable::Index GraphTable::commit(Index graph, CUgraphNode node, NodeParams& params, Garbage& garbage,
                                     Finish finish) {
  Index index = kNone;
  try {
    index = insert(graph, Role::node, node, params.node_resources.get());
    entries_[index].type = static_cast<GraphNodeType>(params.native.type);
    finish(index);
    if (exposed_) attach_user_objects(index);
  } catch (...) {
    if (index != kNone) release_user_object(index);
    if (cu::GraphDestroyNode.attempt(node) == CUDA_SUCCESS && index != kNone) erase(index, garbage);
    throw;
  }
  return index;
}

GraphTable::Index GraphTable::add(Index graph, Dependencies after, NodeParams& params, Garbage& garbage) {
  return commit(graph, add_to_driver(graph, after, params), params, garbage, [&](Index) {
    if (params.native.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) allocation_bytes += params.native.alloc.bytesize;
  });
}

GraphTable::Index GraphTable::add_conditional(Index graph, Dependencies after, NodeParams& params,
                                              const GraphCondition& condition, Garbage& garbage) {
  if (condition.graph != id)
    throw_cuda_error(CUDA_ERROR_INVALID_VALUE, cu::GraphAddNode.name(), "the condition is of another graph");
  require_driver_for(params.native.conditional);
  return commit(graph, add_to_driver(graph, after, params), params, garbage, [&](Index node) {
    const CUDA_CONDITIONAL_NODE_PARAMS& added = params.native.conditional;
    entries_[node].condition = condition.handle;
    entries_[node].conditional = static_cast<GraphConditionalType>(added.type);
    for (CUgraph body : std::span(added.phGraph_out, added.size)) insert(node, Role::graph, body, nullptr);
  });
}

GraphTable::Index GraphTable::embed(Index graph, Dependencies after, GraphTable& source, Index child,
                                    Garbage& garbage) {
  for (Index around = graph; &source == this && around != kNone; around = entries_[around].parent) {
    if (around == child) throw std::invalid_argument("a graph cannot be embedded in itself");
  }
  if (&source != this) source.require_complete();
  const std::vector<Index> originals = source.subtree(child);
  NodeParams params = child_params(source.graph(child));
  CUgraphNode node = nullptr;
  {
    const WithoutUserObjects without_user_objects(source);
    node = add_to_driver(graph, after, params);
  }
  return commit(graph, node, params, garbage, [&](Index added) { enter_copy(added, source, originals); });
}

// The driver has made the copy, so this must not fail: the resources of a node whose twin is not found are
// kept loose.
void GraphTable::enter_copy(Index node, const GraphTable& source, const std::vector<Index>& originals) {
  struct Twin {
    Index original;
    Index copy;
    bool found;
  };
  std::vector<Twin> path{{source[originals.front()].parent, node, true}};
  for (const Index original : originals) {
    const Entry entry = source[original];
    while (path.back().original != entry.parent) path.pop_back();
    const Twin around = path.back();
    CUgraph twin_graph = nullptr;
    CUgraphNode twin_node = nullptr;
    const bool found = around.found && entry.role != Role::loose &&
                       (entry.role == Role::graph
                            ? cu::GraphChildGraphNodeGetGraph.attempt(this->node(around.copy), &twin_graph)
                            : cu::GraphNodeFindInClone.attempt(&twin_node, source.node(original),
                                                               graph(around.copy))) == CUDA_SUCCESS;
    void* twin = entry.role == Role::graph ? static_cast<void*>(twin_graph) : twin_node;
    const Index copy =
        insert(around.copy, found ? entry.role : Role::loose, twin, source.node_resources(original));
    entries_[copy].type = entry.type;
    path.push_back({original, copy, found});
  }
}

GraphCondition GraphTable::create_condition(Index graph, ContextState& context,
                                            std::optional<unsigned> default_value) {
  CUgraphConditionalHandle handle = 0;
  cu::GraphConditionalHandleCreate(&handle, this->graph(graph), context.handle(), default_value.value_or(0),
                                   default_value ? CU_GRAPH_COND_ASSIGN_DEFAULT : 0);
  return {handle, id};
}

void GraphTable::set(Index node, NodeParams& params, Garbage& garbage) {
  garbage.reserve(garbage.size() + 1);
  CUgraph around = graph(graph_at(node));
  CUuserObject user_object =
      exposed_ && params.node_resources ? attach_user_object(around, *params.node_resources) : nullptr;
  const CUresult code = cu::GraphNodeSetParams.attempt(this->node(node), &params.native);
  if (code != CUDA_SUCCESS && user_object != nullptr)
    (void)cu::GraphReleaseUserObject.attempt(around, user_object, 1);
  params.check(code, cu::GraphNodeSetParams);
  release_user_object(node);
  entries_[node].user_object = user_object;
  garbage.push_back(replace(node, params.node_resources.get()));
}

void GraphTable::set_child(Index node, GraphTable& source, Index child, Garbage& garbage) {
  if (&source == this)
    throw std::invalid_argument("the new child graph lies within the same outermost graph as the node");
  source.require_complete();
  NodeParams params = child_params(source.graph(child));
  {
    const WithoutUserObjects without_user_objects(source);
    params.check(cu::GraphNodeSetParams.attempt(this->node(node), &params.native), cu::GraphNodeSetParams);
  }
  while (entries_[node].first != kNone) erase(entries_[node].first, garbage);
  enter_copy(node, source, source.subtree(child));
  if (exposed_) attach_user_objects(node);
}

// Cuts a deep nest short from the bottom up, before `top` is destroyed. A node that the driver refuses to
// destroy stays.
void GraphTable::prune(Index top, Garbage& garbage) {
  if (entries_.size() < kSafeDepth) return;
  std::vector<Index> path;
  std::vector<Index> cuts;
  for (const Index index : subtree(top)) {
    while (!path.empty() && path.back() != entries_[index].parent) path.pop_back();
    path.push_back(index);
    const Entry& entry = entries_[index];
    if (entry.role == Role::node && entry.first != kNone && path.size() / 2 % kSafeDepth == 0 && index != top)
      cuts.push_back(index);
  }
  for (; !cuts.empty(); cuts.pop_back()) {
    if (cu::GraphDestroyNode.attempt(node(cuts.back())) == CUDA_SUCCESS) erase(cuts.back(), garbage);
  }
}

void GraphTable::destroy(Index node, Garbage& garbage) {
  if (!captures.empty())
    throw Error("a node cannot be destroyed while a builder is capturing into its graph");
  if (allocation_bytes == 0) prune(node, garbage);
  const CUresult code = cu::GraphDestroyNode.attempt(this->node(node));
  if (code == CUDA_ERROR_NOT_SUPPORTED)
    throw_cuda_error(code, cu::GraphDestroyNode.name(),
                     "nothing can be removed from a graph with allocations");
  cu::GraphDestroyNode.check(code);
  release_user_object(node);
  erase(node, garbage);
}

}  // namespace tenure::detail
