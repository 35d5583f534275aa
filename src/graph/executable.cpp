#include "graph/executable.hpp"

#include <span>

#include "graph/node_ref.hpp"
#include "lifetime/indirect_uses.hpp"
#include "memory/pressure.hpp"
#include "stream/stream.hpp"
#include "tenure/graph.hpp"

namespace tenure {
namespace detail {

Executable::Executable(ContextState& context, const GraphTable& table)
    : Resource(&context), table_id(table.id), first_(kept().size()) {}

void Executable::release() {
  const std::lock_guard lock(exec.mutex);
  report_launches();
  slots_ = std::vector<Slot>();
  by_serial_ = decltype(by_serial_)();
  destroy_handle();
}

void Executable::destroy_handle() {
  if (exec.handle != nullptr) cu::GraphExecDestroy(std::exchange(exec.handle, nullptr));
}

// The flag is read only when the memory is released, which is after this executable has let go of it.
void Executable::report_launches() noexcept {
  if (std::exchange(exec.was_launched, false) && launched_) launched_->store(true);
}

void Executable::take_allocations_of(const GraphTable& table) {
  report_launches();
  allocation_bytes = table.allocation_bytes;
  launched_ = table.launched;
}

void Executable::fill(const GraphTable& table, const Shape& shape) {
  std::vector<std::size_t> open;
  slots_.reserve(shape.order.size());
  for (const GraphTable::Index index : shape.order) {
    for (; !open.empty() && shape.order[open.back()] != table[index].parent; open.pop_back())
      slots_[open.back()].end = slots_.size();
    open.push_back(slots_.size());
    slots_.push_back({table[index].serial, shape.colors[index], shape.order.size()});
    NodeResources* node_resources = table.node_resources(index);
    keep_hold(node_resources != nullptr ? Hold<Resource>(*node_resources) : Hold<Resource>());
  }
  revision_ = table.revision;
  take_allocations_of(table);
}

std::optional<std::size_t> Executable::slot_of(std::uint64_t serial) {
  for (std::size_t slot = by_serial_.size(); slot < slots_.size(); ++slot)
    by_serial_[slots_[slot].serial] = slot;
  const auto found = by_serial_.find(serial);
  return found != by_serial_.end() ? std::optional(found->second) : std::nullopt;
}

Executable::Update Executable::prepare(std::size_t slot, GraphTable& table, GraphTable::Index top,
                                       Garbage& garbage) const {
  Update update{slot};
  const bool unchanged = table.id == table_id && table.revision == revision_ && !table.is_exposed();
  if (unchanged && table[top].serial == slots_[slot].serial) {
    for (const GraphTable::Index index : table.subtree(top))
      update.node_resources.push_back(table.node_resources(index));
    return update;
  }

  // Each slot keeps the resources of all the new nodes of its color. The first also takes those whose color
  // no slot has.
  const auto slots = std::span(slots_).subspan(slot, slots_[slot].end - slot);
  const Shape shape(table, top, slot == 0 ? kRootColor : color_within(slots.front().color, 0));
  struct Share {
    NodeResources* node_resources = nullptr;
    bool is_group = false;
  };
  std::unordered_map<Color, Share> shares;
  for (const Slot& each : slots) shares[each.color];
  for (const GraphTable::Index index : shape.order) {
    NodeResources* node_resources = table.node_resources(index);
    if (node_resources == nullptr) continue;
    const auto found = shares.find(shape.colors[index]);
    Share& share = found != shares.end() ? found->second : shares[slots.front().color];
    if (share.node_resources == nullptr) {
      share.node_resources = node_resources;
      continue;
    }
    if (!share.is_group) {
      auto group = make<NodeResources>(nullptr, "group", nullptr, Visibility::unlisted);
      group->keep(*share.node_resources);
      share = {group.get(), true};
      garbage.emplace_back(std::move(group));
    }
    share.node_resources->keep(*node_resources);
  }
  for (const Slot& each : slots) update.node_resources.push_back(shares[each.color].node_resources);
  return update;
}

// Launches stamp only the executable, so a NodeResources that leaves it takes those stamps along.
void Executable::commit(const Update& update, Garbage& garbage) {
  const Uses launches = uses();
  for (std::size_t at = 0; at < update.node_resources.size(); ++at) {
    const std::size_t slot = first_ + update.first + at;
    Resource* old = kept(slot);
    if (old == update.node_resources[at]) continue;
    for (const Use use : launches) {
      if (old == nullptr || use.timeline->has_ended(use)) continue;
      old->stamp(use);
      IndirectUses::watch(*old);
    }
    garbage.emplace_back() = replace(slot, update.node_resources[at]);
  }
}

namespace {

// That of its first node, or null. Throws if any node's is lost. Needs a TableLock.
ContextState* context_of(const GraphTable& table, GraphTable::Index top) {
  ContextState* first = nullptr;
  ContextState* checked = nullptr;
  for (const GraphTable::Index index : table.subtree(top)) {
    ContextState* context =
        table.node_resources(index) != nullptr ? table.node_resources(index)->context() : nullptr;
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
      return "a conditional's body, or a graph for device launch, may not have allocations, frees, callbacks "
             "or events. In place of a GraphMemoryResource, allocate from the device there";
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

// `Kind` is op::GraphLaunch or op::GraphUpload, and `function` is the driver's function for it.
template <class Kind>
void submit_graph(const Graph& handle, const Stream& stream, const DriverFunction& function) {
  // The hold keeps instantiate() from destroying the handle between the stamp and the driver's call.
  const auto graph = acquire<Executable>(handle);
  Resource* const use = graph.get();
  const auto attempt = [&] {
    if (submit(stream, {Kind{&graph->exec}, {&use, 1}}).is_declined()) [[unlikely]]
      throw Error("a Graph cannot be launched or uploaded on a stream that is capturing; embed its builder");
  };
  try {
    attempt();
  } catch (const CudaError& error) {
    const std::size_t bytes = graph->allocation_bytes;
    if (error.code() == CUDA_ERROR_OUT_OF_MEMORY)
      return allocate_patiently({function, *graph->context(), bytes}, attempt);
    if (error.code() != CUDA_ERROR_INVALID_VALUE || error.call() != function.name() || bytes == 0) throw;
    throw_cuda_error(
        CUDA_ERROR_INVALID_VALUE, function.name(),
        "what the last launch allocated has not been freed; free it in the graph, or instantiate "
        "that with auto_free_on_launch");
  }
}

}  // namespace

Graph instantiate(const NodeRef& ref, const GraphCompleteOptions& options) {
  if (options.auto_free_on_launch && options.device_launch)
    throw std::invalid_argument("auto_free_on_launch and device_launch exclude each other");
  CUDA_GRAPH_INSTANTIATE_PARAMS params{};
  if (options.auto_free_on_launch) params.flags |= CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
  if (options.device_launch) params.flags |= CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH;
  if (options.use_node_priority) params.flags |= CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;

  Hold<Executable> executable;
  {
    const LockedNodeRef locked(ref);
    GraphTable& table = *ref.table;
    table.require_complete();
    const Shape shape(table, ref.index, kRootColor);
    if (shape.has_cycle)
      throw_cuda_error(CUDA_ERROR_INVALID_VALUE, cu::GraphInstantiateWithParams.name(),
                       "the graph has a cycle");
    ContextState* context = context_of(table, ref.index);
    executable = make<Executable>(context != nullptr ? *context : context_for_node(), table);
    IndirectUses::watch(*executable);
    const DriverScope scope(executable->context());
    if (Executable* last = table.last_executable; last != nullptr && !last->is_alive()) {
      const std::lock_guard lock(last->exec.mutex);
      if (last->context()->alive()) last->destroy_handle();
    }
    executable->fill(table, shape);
    const GraphTable::WithoutUserObjects without_user_objects(table);
    CUgraphExec handle = nullptr;
    const CUresult code = cu::GraphInstantiateWithParams.attempt(&handle, locked.graph(), &params);
    if (code != CUDA_SUCCESS) {
      throw_cuda_error(code, cu::GraphInstantiateWithParams.name(),
                       why_not_instantiated(code, params.result_out));
    }
    executable->exec.handle = handle;
    Access::pin(*executable);
    if (Executable* last = std::exchange(table.last_executable, executable.get())) Access::unpin(*last);
  }
  auto graph = to_handle<Graph>(std::move(executable));
  if (options.upload_stream) graph.upload(*options.upload_stream);
  return graph;
}

void update(const Graph& graph, const NodeRef& source) {
  const auto executable = acquire<Executable>(graph);
  LockedNodeRef locked(source, executable->context());
  GraphTable& table = *source.table;
  table.require_complete();
  context_of(table, source.index);
  const GraphTable::WithoutUserObjects without_user_objects(table);
  const std::lock_guard lock(executable->exec.mutex);
  const auto update = executable->prepare(0, table, source.index, locked.garbage());
  CUgraphExecUpdateResultInfo info{};
  const CUresult code = cu::GraphExecUpdate.attempt(executable->exec.handle, locked.graph(), &info);
  if (code == CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE)
    throw_cuda_error(code, cu::GraphExecUpdate.name(),
                     cat("Graph update failed: ", why_not_updated(info.result)));
  cu::GraphExecUpdate.check(code);
  executable->commit(update, locked.garbage());
  executable->take_allocations_of(table);
}

}  // namespace detail

using namespace detail;

void Graph::launch(const Stream& stream) const {
  submit_graph<op::GraphLaunch>(*this, stream, cu::GraphLaunch);
}
void Graph::upload(const Stream& stream) const {
  submit_graph<op::GraphUpload>(*this, stream, cu::GraphUpload);
}

void Graph::update(const GraphDefinition& source) const { detail::update(*this, NodeRef(source)); }

ExecutableGraphNode Graph::operator[](const GraphNode& node) const { return {*this, node}; }

CUgraphExec Graph::handle() const { return acquire<Executable>(*this)->exec.handle; }

unsigned Graph::id() const {
  const auto executable = acquire<Executable>(*this);
  const DriverScope scope(executable->context());
  const std::lock_guard lock(executable->exec.mutex);
  unsigned id = 0;
  cu::GraphExecGetId(executable->exec.handle, &id);
  return id;
}

}  // namespace tenure
