// Reading and updating the nodes of a definition.
#include <bit>

#include "graph/node_ref.hpp"
#include "stream/event.hpp"
#include "stream/host_callback.hpp"

namespace tenure {

using namespace detail;

namespace {

// A node's parameters, with the resources that go with them.
template <class Params>
struct Reading {
  ContextState* context() const noexcept { return node_resources ? node_resources->context() : nullptr; }

  Params params{};
  Hold<NodeResources> node_resources;
};

Hold<NodeResources> node_resources_at(const LockedNodeRef& locked) {
  NodeResources* node_resources = locked.table->node_resources(locked.index);
  return node_resources != nullptr ? Hold<NodeResources>(*node_resources) : Hold<NodeResources>();
}

template <class Params>
Reading<Params> read(const GraphNode& node, TypedDriverFunction<CUresult (*)(CUgraphNode, Params*)>& get) {
  const LockedNodeRef locked(node);
  Reading<Params> reading;
  get(locked.node(), &reading.params);
  reading.node_resources = node_resources_at(locked);
  return reading;
}

// Empty for a node that another library has added.
template <class T>
Hold<T> first_operand(const GraphNode& node) {
  const LockedNodeRef locked(node);
  const NodeResources* node_resources = locked.table->node_resources(locked.index);
  auto* operand = node_resources != nullptr ? dynamic_cast<T*>(node_resources->operand(0)) : nullptr;
  return operand != nullptr ? Hold<T>(*operand) : Hold<T>();
}

void set(const GraphNode& node, NodeParams&& params) {
  LockedNodeRef locked(node, params.context);
  locked.table->set(locked.index, params, locked.garbage());
}

CUDA_KERNEL_NODE_PARAMS_v3 generic(const CUDA_KERNEL_NODE_PARAMS& params) {
  return std::bit_cast<CUDA_KERNEL_NODE_PARAMS_v3>(params);
}

// Returns the node's context, if that is known.
ContextState* require_plain_launch(const KernelNode& node) {
  const LockedNodeRef locked(node);
  CUkernelNodeAttrValue cluster{};
  CUkernelNodeAttrValue cooperative{};
  cu::GraphKernelNodeGetAttribute(locked.node(), CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &cluster);
  cu::GraphKernelNodeGetAttribute(locked.node(), CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &cooperative);
  if (cluster.clusterDim.x > 1 || cluster.clusterDim.y > 1 || cluster.clusterDim.z > 1 ||
      cooperative.cooperative != 0) {
    throw NotImplementedError("a kernel node with clusters or a cooperative launch cannot be updated");
  }
  const NodeResources* node_resources = locked.table->node_resources(locked.index);
  return node_resources != nullptr ? node_resources->context() : nullptr;
}

CUdeviceptr destination(const CUDA_MEMCPY3D& copy) {
  return copy.dstMemoryType == CU_MEMORYTYPE_HOST ? reinterpret_cast<CUdeviceptr>(copy.dstHost)
                                                  : copy.dstDevice;
}

CUdeviceptr source(const CUDA_MEMCPY3D& copy) {
  return copy.srcMemoryType == CU_MEMORYTYPE_HOST ? reinterpret_cast<CUdeviceptr>(copy.srcHost)
                                                  : copy.srcDevice;
}

bool is_plain(const CUDA_MEMCPY3D& copy) {
  return copy.Height == 1 && copy.Depth == 1 && copy.srcMemoryType != CU_MEMORYTYPE_ARRAY &&
         copy.dstMemoryType != CU_MEMORYTYPE_ARRAY &&
         (copy.srcXInBytes | copy.srcY | copy.srcZ | copy.dstXInBytes | copy.dstY | copy.dstZ) == 0;
}

}  // namespace

GraphDefinition GraphNode::graph() const {
  const LockedNodeRef locked(*this);
  return GraphAccess::definition(*locked.table, locked.table->graph_at(locked.index));
}

CUgraphNode GraphNode::handle() const { return LockedNodeRef(*this).node(); }

unsigned GraphNode::local_id() const {
  unsigned id = 0;
  cu::GraphNodeGetLocalId(LockedNodeRef(*this).node(), &id);
  return id;
}

std::uint64_t GraphNode::tools_id() const {
  unsigned long long id = 0;
  cu::GraphNodeGetToolsId(LockedNodeRef(*this).node(), &id);
  return id;
}

void GraphNode::destroy() const {
  if (is_closed()) return;
  const NodeRef ref(*this);
  TableLock lock(*ref.table);
  if (ref.table->contains(ref.index, ref.serial)) ref.table->destroy(ref.index, lock.garbage);
}

LaunchConfig KernelNode::config() const {
  return launch_config_of(generic(read(*this, cu::GraphKernelNodeGetParams).params));
}

Kernel KernelNode::kernel() const {
  auto kernel = first_operand<KernelImpl>(*this);
  if (kernel && !kernel->is_closed()) return to_handle<Kernel>(std::move(kernel));
  if (kernel) kernel->throw_closed();
  CUkernel handle = read(*this, cu::GraphKernelNodeGetParams).params.kern;
  if (handle == nullptr)
    throw Error("another library has added this node, with a function that is no Kernel");
  return Kernel::from_handle(handle);
}

// The arguments stay in the node's own memory, so the lock is kept from reading them to setting them.
void KernelNode::update(const LaunchConfig& config) const {
  ContextState* context = require_plain_launch(*this);
  NodeParams params(CU_GRAPH_NODE_TYPE_KERNEL, context != nullptr ? context : &context_for_node());
  LockedNodeRef locked(*this, params.context);
  CUDA_KERNEL_NODE_PARAMS present{};
  cu::GraphKernelNodeGetParams(locked.node(), &present);
  if (present.func != nullptr) present.kern = nullptr;
  params.native.kernel = generic(present);
  set_launch_config(params.native.kernel, config);
  params.node_resources = node_resources_at(locked);
  locked.table->set(locked.index, params, locked.garbage());
  set_scheduling(locked.node(), config);
}

void KernelNode::update_with(const LaunchConfig& config, const Kernel& kernel,
                             std::span<const Argument> arguments) const {
  KernelNodeParams launch(require_plain_launch(*this), config, kernel, arguments);
  LockedNodeRef locked(*this, launch.params.context);
  locked.table->set(locked.index, launch.params, locked.garbage());
  set_scheduling(locked.node(), config);
}

CUdeviceptr MemcpyNode::dst() const { return destination(read(*this, cu::GraphMemcpyNodeGetParams).params); }
CUdeviceptr MemcpyNode::src() const { return source(read(*this, cu::GraphMemcpyNodeGetParams).params); }
std::size_t MemcpyNode::size() const { return read(*this, cu::GraphMemcpyNodeGetParams).params.WidthInBytes; }

void MemcpyNode::update(const MemcpyChanges& changes) const {
  const auto old = read(*this, cu::GraphMemcpyNodeGetParams);
  if (!is_plain(old.params))
    throw NotImplementedError("a copy of an array, or of more than one dimension, cannot be updated");
  const NodeResources* node_resources = old.node_resources.get();
  set(*this,
      memcpy_params(old.context(),
                    changes.dst ? Operand(*changes.dst) : Operand(destination(old.params), node_resources, 0),
                    changes.src ? Operand(*changes.src) : Operand(source(old.params), node_resources, 1),
                    changes.size.value_or(old.params.WidthInBytes)));
}

CUdeviceptr MemsetNode::dptr() const { return read(*this, cu::GraphMemsetNodeGetParams).params.dst; }

MemsetPattern MemsetNode::pattern() const {
  const auto params = read(*this, cu::GraphMemsetNodeGetParams).params;
  return {params.value, params.elementSize, params.width, params.height, params.pitch};
}

void MemsetNode::update(const MemsetChanges& changes) const {
  const auto old = read(*this, cu::GraphMemsetNodeGetParams);
  const auto& params = old.params;
  set(*this,
      memset_params(old.context(),
                    changes.dst ? Operand(*changes.dst) : Operand(params.dst, old.node_resources.get(), 0),
                    {.value = changes.value.value_or(params.value),
                     .element_size = changes.element_size.value_or(params.elementSize),
                     .width = changes.width.value_or(params.width),
                     .height = changes.height.value_or(params.height),
                     .pitch = changes.pitch.value_or(params.pitch)}));
}

Owner HostCallbackNode::owner() const {
  const auto callback = first_operand<HostCallback>(*this);
  return callback ? callback->object() : nullptr;
}

void HostCallbackNode::update(HostFunction function) const { set(*this, host_params(std::move(function))); }

Event EventNode::event() const {
  auto event = first_operand<EventImpl>(*this);
  if (!event) throw Error("another library has added this node, and its event is not one of ours");
  return to_handle<Event>(std::move(event));
}

void EventNode::update(const Event& event) const { set(*this, event_params(type(), event)); }

GraphDefinition ChildGraphNode::child_graph() const {
  const LockedNodeRef locked(*this);
  return GraphAccess::definition(*locked.table, locked.table->child_graph(locked.index));
}

void ChildGraphNode::update(const GraphDefinition& child) const {
  const NodeRef ref(*this);
  const NodeRef source(child);
  TableLock lock(*ref.table, *source.table, &context_for_node());
  ref.require_valid();
  source.require_valid();
  ref.table->set_child(ref.index, *source.table, source.index, lock.garbage);
}

CUdeviceptr AllocNode::dptr() const { return read(*this, cu::GraphMemAllocNodeGetParams).params.dptr; }
std::size_t AllocNode::bytesize() const {
  return read(*this, cu::GraphMemAllocNodeGetParams).params.bytesize;
}

GraphAllocOptions AllocNode::options() const {
  const LockedNodeRef locked(*this);
  CUDA_MEM_ALLOC_NODE_PARAMS params{};
  cu::GraphMemAllocNodeGetParams(locked.node(), &params);
  const CUmemLocation location = params.poolProps.location;
  GraphAllocOptions options{.device = location.id};
  if (params.poolProps.allocType == CU_MEM_ALLOCATION_TYPE_MANAGED) {
    options.memory_type = GraphMemoryType::managed;
  } else if (location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
    options.memory_type = GraphMemoryType::host;
  }
  for (const CUmemAccessDesc& access : std::span(params.accessDescs, params.accessDescCount))
    options.peer_access.push_back(access.location.id);
  return options;
}

CUdeviceptr FreeNode::dptr() const { return read(*this, cu::GraphMemFreeNodeGetParams).params; }

std::optional<GraphCondition> ConditionalNode::condition() const {
  const LockedNodeRef locked(*this);
  const GraphTable::Entry& entry = (*locked.table)[locked.index];
  return entry.conditional ? std::optional(GraphCondition{entry.condition, locked.table->id}) : std::nullopt;
}

std::optional<GraphConditionalType> ConditionalNode::cond_type() const {
  const LockedNodeRef locked(*this);
  return (*locked.table)[locked.index].conditional;
}

std::vector<GraphDefinition> ConditionalNode::branches() const {
  const LockedNodeRef locked(*this);
  GraphTable& table = *locked.table;
  std::vector<GraphDefinition> bodies;
  for (GraphTable::Index body = table[locked.index].first; body != GraphTable::kNone; body = table[body].next)
    bodies.push_back(GraphAccess::definition(table, body));
  return bodies;
}

}  // namespace tenure
