#include "graph/executable.hpp"

#include <span>

#include "graph/node_ref.hpp"
#include "memory/pressure.hpp"
#include "stream/submission.hpp"
#include "tenure/graph.hpp"

namespace tenure {
namespace detail {

Executable::Executable(ContextState& context, const Tree& tree)
    : Resource(&context, kCallsDriver), tree_id(tree.id), first_(kept().size()) {}

void Executable::release() {
  const std::lock_guard lock(mutex);
  slots_ = std::vector<Slot>();
  by_serial_ = decltype(by_serial_)();
  destroy_handle();
}

void Executable::destroy_handle() {
  if (handle != nullptr) cu::GraphExecDestroy(std::exchange(handle, nullptr));
}

void Executable::fill(const Tree& tree, const Shape& shape) {
  std::vector<std::size_t> open;
  slots_.reserve(shape.order.size());
  for (const Tree::Index index : shape.order) {
    for (; !open.empty() && shape.order[open.back()] != tree[index].parent; open.pop_back())
      slots_[open.back()].end = slots_.size();
    open.push_back(slots_.size());
    slots_.push_back({tree[index].serial, shape.colors[index], shape.order.size()});
    Bundle* bundle = tree.bundle(index);
    keep_hold(bundle != nullptr ? Hold<Resource>(*bundle) : Hold<Resource>());
  }
  revision_ = tree.revision;
  allocation_bytes = tree.allocation_bytes;
  launched = tree.launched;
}

std::optional<std::size_t> Executable::slot_of(std::uint64_t serial) {
  for (std::size_t slot = by_serial_.size(); slot < slots_.size(); ++slot)
    by_serial_[slots_[slot].serial] = slot;
  const auto found = by_serial_.find(serial);
  return found != by_serial_.end() ? std::optional(found->second) : std::nullopt;
}

Executable::Update Executable::prepare(std::size_t slot, Tree& tree, Tree::Index top,
                                       Garbage& garbage) const {
  Update update{slot};
  const bool unchanged = tree.id == tree_id && tree.revision == revision_ && !tree.is_exposed();
  if (unchanged && tree[top].serial == slots_[slot].serial) {
    for (const Tree::Index index : tree.subtree(top)) update.bundles.push_back(tree.bundle(index));
    return update;
  }

  // Each slot keeps all the new bundles of its color. The first also takes those whose color no slot has.
  const auto slots = std::span(slots_).subspan(slot, slots_[slot].end - slot);
  const Shape shape(tree, top, slot == 0 ? kRootColor : color_within(slots.front().color, 0));
  struct Share {
    Bundle* bundle = nullptr;
    bool is_group = false;
  };
  std::unordered_map<Color, Share> shares;
  for (const Slot& each : slots) shares[each.color];
  for (const Tree::Index index : shape.order) {
    Bundle* bundle = tree.bundle(index);
    if (bundle == nullptr) continue;
    const auto found = shares.find(shape.colors[index]);
    Share& share = found != shares.end() ? found->second : shares[slots.front().color];
    if (share.bundle == nullptr) {
      share.bundle = bundle;
      continue;
    }
    if (!share.is_group) {
      auto group = make<Bundle>(nullptr, "group", nullptr, kUnlisted);
      group->keep(*share.bundle);
      share = {group.get(), true};
      garbage.emplace_back(std::move(group));
    }
    share.bundle->keep(*bundle);
  }
  for (const Slot& each : slots) update.bundles.push_back(shares[each.color].bundle);
  return update;
}

// Launches stamp only the executable, so a bundle that leaves it takes those stamps along.
void Executable::commit(const Update& update, Garbage& garbage) {
  const Uses launches = uses();
  for (std::size_t at = 0; at < update.bundles.size(); ++at) {
    const std::size_t slot = first_ + update.first + at;
    Resource* old = kept(slot);
    if (old == update.bundles[at]) continue;
    for (const Use use : launches) {
      if (old != nullptr) old->stamp(use);
    }
    garbage.emplace_back() = replace(slot, update.bundles[at]);
  }
}

namespace {

// That of its first node, or null. Throws if any node's is lost. Needs a TreeLock.
ContextState* context_of(const Tree& tree, Tree::Index top) {
  ContextState* first = nullptr;
  ContextState* checked = nullptr;
  for (const Tree::Index index : tree.subtree(top)) {
    ContextState* context = tree.bundle(index) != nullptr ? tree.bundle(index)->context() : nullptr;
    if (context == nullptr || context == checked) continue;
    if (!context->alive()) context->throw_lost();
    checked = context;
    if (first == nullptr) first = context;
  }
  return first;
}

const char* why_not_instantiated(CUresult code, CUgraphInstantiateResult result) {
  switch (result) {
    case CUDA_GRAPH_INSTANTIATE_NODE_OPERATION_NOT_SUPPORTED:
    case CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE:
      return "a conditional's body, or a graph for device launch, has a node that only the host can run";
    case CUDA_GRAPH_INSTANTIATE_MULTIPLE_CTXS_NOT_SUPPORTED:
      return "a graph with conditionals, or for device launch, has nodes of more than one context";
    case CUDA_GRAPH_INSTANTIATE_CONDITIONAL_HANDLE_UNUSED:
      return "a condition was created, but no node tests it";
    default: break;
  }
  return code == CUDA_ERROR_NOT_SUPPORTED
             ? "a graph with allocations or conditionals has one executable at a time; close the other first"
             : "";
}

const char* why_not_updated(CUgraphExecUpdateResult result) {
  switch (result) {
    case CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED: return "the topology has changed";
    case CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED: return "a node's type has changed";
    case CU_GRAPH_EXEC_UPDATE_ERROR_FUNCTION_CHANGED:
    case CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE:
      return "a node's kernel has changed to one that needs other resources";
    case CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED:
      return "a node's parameters have changed in a way that an update cannot follow";
    case CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED: return "a node's attributes have changed";
    default: return "a node cannot be updated";
  }
}

// `function` is cuGraphLaunch or cuGraphUpload.
[[gnu::hot]] CUresult submit(decltype(cu::GraphLaunch)& function, Executable& graph, const Stream& stream,
                             Submission::Scope scope) {
  Submission submission(stream, scope);
  if (submission.is_captured()) [[unlikely]]
    throw Error("a Graph cannot be launched or uploaded on a stream that is capturing; embed its builder");
  const std::lock_guard lock(graph.mutex);
  submission.use(graph);
  const CUresult code = function.attempt(graph.handle, submission.stream());
  if (graph.launched && code == CUDA_SUCCESS && &function == &cu::GraphLaunch) [[unlikely]]
    graph.launched->store(true);
  return code;
}

[[gnu::cold]] void recover(CUresult code, decltype(cu::GraphLaunch)& function, Executable& graph,
                           const Stream& stream) {
  const auto again = [&] { return submit(function, graph, stream, Submission::Scope::context); };
  if (StreamImpl::resolve(stream)->home->may_have_to_be_current(code)) code = again();
  std::size_t bytes = 0;
  {
    const GilRelease gil_release;
    const std::lock_guard lock(graph.mutex);
    bytes = graph.allocation_bytes;
  }
  if (code == CUDA_ERROR_OUT_OF_MEMORY) return allocate_patiently({function, *graph.context(), bytes}, again);
  if (code == CUDA_ERROR_INVALID_VALUE && bytes > 0) {
    throw_cuda_error(
        code, function.name(),
        "what the last launch allocated has not been freed; free it in the graph, or instantiate "
        "that with auto_free_on_launch");
  }
  function.check(code);
}

}  // namespace

Graph instantiate(const Place& place, const GraphCompleteOptions& options) {
  if (options.auto_free_on_launch && options.device_launch)
    throw std::invalid_argument("auto_free_on_launch and device_launch exclude each other");
  CUDA_GRAPH_INSTANTIATE_PARAMS params{};
  if (options.auto_free_on_launch) params.flags |= CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
  if (options.device_launch) params.flags |= CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH;
  if (options.use_node_priority) params.flags |= CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;

  Hold<Executable> executable;
  {
    const Visit visit(place);
    Tree& tree = *place.tree;
    tree.require_complete();
    const Shape shape(tree, place.index, kRootColor);
    if (shape.has_cycle)
      throw_cuda_error(CUDA_ERROR_INVALID_VALUE, cu::GraphInstantiateWithParams.name(),
                       "the graph has a cycle");
    ContextState* context = context_of(tree, place.index);
    executable = make<Executable>(context != nullptr ? *context : context_for_node(), tree);
    const DriverScope scope(executable->context());
    if (Executable* last = tree.last_executable; last != nullptr && !last->is_alive()) {
      const std::lock_guard lock(last->mutex);
      if (last->context()->alive()) last->destroy_handle();
    }
    executable->fill(tree, shape);
    const Tree::Unlent unlent(tree);
    CUgraphExec handle = nullptr;
    const CUresult code = cu::GraphInstantiateWithParams.attempt(&handle, visit.graph(), &params);
    if (code != CUDA_SUCCESS) {
      throw_cuda_error(code, cu::GraphInstantiateWithParams.name(),
                       why_not_instantiated(code, params.result_out));
    }
    executable->handle = handle;
    Access::pin(*executable);
    if (Executable* last = std::exchange(tree.last_executable, executable.get())) Access::unpin(*last);
  }
  auto graph = to_handle<Graph>(std::move(executable));
  if (options.upload_stream) graph.upload(*options.upload_stream);
  return graph;
}

void update(const Graph& graph, const Place& source) {
  const auto executable = acquire<Executable>(graph);
  Visit visit(source, executable->context());
  Tree& tree = *source.tree;
  tree.require_complete();
  context_of(tree, source.index);
  const Tree::Unlent unlent(tree);
  const std::lock_guard lock(executable->mutex);
  const auto update = executable->prepare(0, tree, source.index, visit.garbage());
  CUgraphExecUpdateResultInfo info{};
  const CUresult code = cu::GraphExecUpdate.attempt(executable->handle, visit.graph(), &info);
  if (code == CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE)
    throw_cuda_error(code, cu::GraphExecUpdate.name(),
                     cat("Graph update failed: ", why_not_updated(info.result)));
  cu::GraphExecUpdate.check(code);
  executable->commit(update, visit.garbage());
  executable->allocation_bytes = tree.allocation_bytes;
  executable->launched = tree.launched;
}

}  // namespace detail

using namespace detail;

void Graph::launch(const Stream& stream) const {
  auto& graph = peek<Executable>(*this);
  const CUresult code = submit(cu::GraphLaunch, graph, stream, Submission::Scope::none);
  if (code != CUDA_SUCCESS) [[unlikely]]
    recover(code, cu::GraphLaunch, graph, stream);
}

void Graph::upload(const Stream& stream) const {
  auto& graph = peek<Executable>(*this);
  const CUresult code = submit(cu::GraphUpload, graph, stream, Submission::Scope::context);
  if (code != CUDA_SUCCESS) recover(code, cu::GraphUpload, graph, stream);
}

void Graph::update(const GraphDefinition& source) const { detail::update(*this, Place(source)); }

ExecutableGraphNode Graph::operator[](const GraphNode& node) const { return {*this, node}; }

CUgraphExec Graph::handle() const { return acquire<Executable>(*this)->handle; }

}  // namespace tenure
