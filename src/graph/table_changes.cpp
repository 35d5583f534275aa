// The changes that a tree asks of the driver. Each either reaches the table too, or changes nothing.
#include "graph/table.hpp"
#include "stream/capture.hpp"

namespace tenure::detail {
namespace {

// How many levels of nesting the driver is given to destroy at once. It recurses.
constexpr std::size_t kSafeDepth = 256;

}  // namespace

CUgraphNode Tree::add_to_driver(Index graph, Dependencies after, Operation& operation) {
  CUgraphNode node = nullptr;
  operation.check(
      cu::GraphAddNode.attempt(&node, this->graph(graph), after.count > 0 ? after.nodes : nullptr,
                               after.count > 0 ? after.data : nullptr, after.count, &operation.params),
      cu::GraphAddNode);
  return node;
}

template <class Finish>
Tree::Index Tree::commit(Index graph, CUgraphNode node, Operation& operation, Garbage& garbage,
                         Finish finish) {
  Index index = kNone;
  try {
    index = insert(graph, Role::node, node, operation.bundle);
    entries_[index].type = static_cast<GraphNodeType>(operation.params.type);
    finish(index);
    if (exposed_) lend(index);
  } catch (...) {
    if (index != kNone) withdraw(index);
    if (cu::GraphDestroyNode.attempt(node) == CUDA_SUCCESS && index != kNone) erase(index, garbage);
    throw;
  }
  return index;
}

Tree::Index Tree::add(Index graph, Dependencies after, Operation& operation, Garbage& garbage) {
  return commit(graph, add_to_driver(graph, after, operation), operation, garbage, [&](Index) {
    if (operation.params.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
      allocation_bytes += operation.params.alloc.bytesize;
  });
}

Tree::Index Tree::add_conditional(Index graph, Dependencies after, Operation& operation,
                                  const GraphCondition& condition, Garbage& garbage) {
  if (condition.graph != id)
    throw_cuda_error(CUDA_ERROR_INVALID_VALUE, cu::GraphAddNode.name(), "the condition is of another graph");
  return commit(graph, add_to_driver(graph, after, operation), operation, garbage, [&](Index node) {
    const CUDA_CONDITIONAL_NODE_PARAMS& params = operation.params.conditional;
    entries_[node].condition = condition.handle;
    entries_[node].conditional = static_cast<GraphConditionalType>(params.type);
    for (CUgraph body : std::span(params.phGraph_out, params.size)) insert(node, Role::graph, body, nullptr);
  });
}

Tree::Index Tree::embed(Index graph, Dependencies after, Tree& source, Index child, Garbage& garbage) {
  for (Index around = graph; &source == this && around != kNone; around = entries_[around].parent) {
    if (around == child) throw std::invalid_argument("a graph cannot be embedded in itself");
  }
  if (&source != this) source.require_complete();
  const std::vector<Index> originals = source.subtree(child);
  Operation operation = child_operation(source.graph(child));
  CUgraphNode node = nullptr;
  {
    const Unlent unlent(source);
    node = add_to_driver(graph, after, operation);
  }
  return commit(graph, node, operation, garbage, [&](Index added) { mirror(added, source, originals); });
}

// The driver has made the copy, so this must not fail: a bundle whose twin is not found is kept loose.
void Tree::mirror(Index node, const Tree& source, const std::vector<Index>& originals) {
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
    const Index copy = insert(around.copy, found ? entry.role : Role::loose, twin, source.bundle(original));
    entries_[copy].type = entry.type;
    path.push_back({original, copy, found});
  }
}

GraphCondition Tree::create_condition(Index graph, ContextState& context,
                                      std::optional<unsigned> default_value) {
  CUgraphConditionalHandle handle = 0;
  cu::GraphConditionalHandleCreate(&handle, this->graph(graph), context.handle(), default_value.value_or(0),
                                   default_value ? CU_GRAPH_COND_ASSIGN_DEFAULT : 0);
  return {handle, id};
}

void Tree::set(Index node, Operation& operation, Garbage& garbage) {
  garbage.reserve(garbage.size() + 1);
  CUgraph around = graph(graph_at(node));
  CUuserObject loan =
      exposed_ && operation.bundle != nullptr ? lend_to_graph(around, *operation.bundle) : nullptr;
  const CUresult code = cu::GraphNodeSetParams.attempt(this->node(node), &operation.params);
  if (code != CUDA_SUCCESS && loan != nullptr) (void)cu::GraphReleaseUserObject.attempt(around, loan, 1);
  operation.check(code, cu::GraphNodeSetParams);
  withdraw(node);
  entries_[node].loan = loan;
  shelf.remove(std::exchange(entries_[node].bundle, shelf.add(operation.bundle)), garbage);
}

void Tree::set_child(Index node, Tree& source, Index child, Garbage& garbage) {
  if (&source == this)
    throw std::invalid_argument("the new child graph lies within the same outermost graph as the node");
  source.require_complete();
  Operation operation = child_operation(source.graph(child));
  {
    const Unlent unlent(source);
    operation.check(cu::GraphNodeSetParams.attempt(this->node(node), &operation.params),
                    cu::GraphNodeSetParams);
  }
  while (entries_[node].first != kNone) erase(entries_[node].first, garbage);
  mirror(node, source, source.subtree(child));
  if (exposed_) lend(node);
}

// Cuts a deep nest short from the bottom up, before `top` is destroyed. Where the driver refuses, it stays.
void Tree::prune(Index top, Garbage& garbage) {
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

void Tree::destroy(Index node, Garbage& garbage) {
  if (!sessions.empty())
    throw Error("a node cannot be destroyed while a builder is capturing into its graph");
  if (allocation_bytes == 0) prune(node, garbage);
  const CUresult code = cu::GraphDestroyNode.attempt(this->node(node));
  if (code == CUDA_ERROR_NOT_SUPPORTED)
    throw_cuda_error(code, cu::GraphDestroyNode.name(),
                     "nothing can be removed from a graph with allocations");
  cu::GraphDestroyNode.check(code);
  withdraw(node);
  erase(node, garbage);
}

}  // namespace tenure::detail
