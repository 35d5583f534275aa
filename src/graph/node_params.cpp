#include "graph/node_params.hpp"

#include <array>

#include "code/launch_config.hpp"
#include "code/reachability.hpp"
#include "memory/buffer.hpp"
#include "stream/event.hpp"
#include "stream/host_callback.hpp"
#include "stream/priority.hpp"
#include "tenure/device.hpp"

namespace tenure::detail {
namespace {

// The driver sees only the allocation around a buffer, and a pool's may be far larger. An address outside its
// holder, which is then only an owner, cannot be checked. An empty buffer's own address counts as inside.
void check_extent(const Operand& operand, std::size_t bytes, const char* what) {
  const auto* buffer = dynamic_cast<const BufferImpl*>(operand.holder.get());
  if (buffer == nullptr || operand.address - buffer->address >= std::max<std::size_t>(buffer->size, 1))
    return;
  const std::size_t room = buffer->size - (operand.address - buffer->address);
  if (bytes > room)
    throw std::invalid_argument(cat("the node reaches ", bytes, " bytes, but its ", what, " has ", room));
}

// Needs a DriverScope. What the driver does not know is the host's own.
CUmemorytype memory_type_of(CUdeviceptr address) {
  unsigned type = 0;
  std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE};
  std::array<void*, 1> values{&type};
  cu::PointerGetAttributes(names.size(), names.data(), values.data(), address);
  return type == 0 || type == CU_MEMORYTYPE_HOST ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
}

const Resource* first_in_a_context(std::span<const Argument> arguments) {
  for (const Argument& argument : arguments) {
    if (argument.resource != nullptr && argument.resource->context() != nullptr) return argument.resource;
  }
  return nullptr;
}

}  // namespace

void NodeParams::check(CUresult code, const DriverFunction& function) const {
  if (code == CUDA_SUCCESS) [[likely]]
    return;
  const auto explain = [&](CUgraphNodeType type, CUresult expected, const char* why) {
    if (native.type == type && code == expected) throw_cuda_error(code, function.name(), why);
  };
  explain(CU_GRAPH_NODE_TYPE_GRAPH, CUDA_ERROR_NOT_SUPPORTED,
          "a graph with allocations or conditionals cannot be embedded");
  explain(CU_GRAPH_NODE_TYPE_GRAPH, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE,
          "the new child graph has another shape");
  explain(CU_GRAPH_NODE_TYPE_CONDITIONAL, CUDA_ERROR_INVALID_VALUE,
          "a condition serves one node, in the graph that created it or in one within that");
  explain(CU_GRAPH_NODE_TYPE_MEM_FREE, CUDA_ERROR_INVALID_VALUE,
          "a graph can free only what a graph has allocated, and only once");
  auto* kernel = node_resources ? dynamic_cast<KernelImpl*>(node_resources->operand(0)) : nullptr;
  if (kernel != nullptr)
    throw_launch_error(code, function, launch_config_of(native.kernel), *kernel, *context);
  function.check(code);
}

Operand::Operand(const GraphOperand& given) : address(given.address) {
  if (given.holder) holder = acquire<Resource>(*given.holder);
}

Operand::Operand(CUdeviceptr address, const NodeResources* node_resources, std::size_t position)
    : address(address) {
  if (Resource* kept = node_resources != nullptr ? node_resources->operand(position) : nullptr)
    holder = Hold<Resource>(*kept);
}

ContextState& context_for_node(const Resource* hint) {
  if (ContextState* current = ContextState::current()) return *current;
  return hint != nullptr && hint->context() != nullptr ? *hint->context() : ContextState::any();
}

void set_launch_config(CUDA_KERNEL_NODE_PARAMS_v3& params, const LaunchConfig& config) {
  if (config.cluster || config.is_cooperative) {
    throw NotImplementedError(
        "a kernel node cannot be given clusters or a cooperative launch; capture the launch with a "
        "GraphBuilder");
  }
  if (config.priority != 0) require_priority(config.priority);
  const NativeConfig native(config);
  params.gridDimX = config.grid.x;
  params.gridDimY = config.grid.y;
  params.gridDimZ = config.grid.z;
  params.blockDimX = config.block.x;
  params.blockDimY = config.block.y;
  params.blockDimZ = config.block.z;
  params.sharedMemBytes = native.config.sharedMemBytes;
}

void set_scheduling(CUgraphNode node, const LaunchConfig& config) {
  const NativeConfig native(
      {.cluster_scheduling_policy_preference = config.cluster_scheduling_policy_preference,
       .priority = config.priority});
  for (const CUlaunchAttribute& attribute : std::span(native.config.attrs, native.config.numAttrs))
    cu::GraphKernelNodeSetAttribute(node, attribute.id, &attribute.value);
}

LaunchConfig launch_config_of(const CUDA_KERNEL_NODE_PARAMS_v3& params) {
  return {.grid = {params.gridDimX, params.gridDimY, params.gridDimZ},
          .block = {params.blockDimX, params.blockDimY, params.blockDimZ},
          .shmem_size = params.sharedMemBytes};
}

KernelNodeParams::KernelNodeParams(ContextState* context, const LaunchConfig& config, const Kernel& kernel,
                                   std::span<const Argument> arguments)
    : packed_(peek<KernelImpl>(kernel), arguments) {
  params.context = context != nullptr ? context : &context_for_node(first_in_a_context(arguments));
  require_reachable(peek<KernelImpl>(kernel), arguments, *params.context, nullptr);
  if (config.grid.x == 0)
    throw std::invalid_argument("a kernel node needs at least one block; use an empty node for no elements");
  set_launch_config(params.native.kernel, config);
  params.native.kernel.kern = peek<KernelImpl>(kernel).handle;
  params.native.kernel.kernelParams = packed_.pointers();
  const auto operands = packed_.operands();
  params.node_resources = make<NodeResources>(params.context, "kernel", operands.front());
  params.node_resources->keep_if_open(operands);
}

NodeParams memcpy_params(ContextState* context, Operand dst, Operand src, std::size_t size) {
  check_extent(dst, size, "destination");
  check_extent(src, size, "source");
  if (context == nullptr) context = &context_for_node(dst.holder.get());
  NodeParams params(CU_GRAPH_NODE_TYPE_MEMCPY, context);
  params.native.memcpy.copyCtx = context->handle();
  CUDA_MEMCPY3D& copy = params.native.memcpy.copyParams;
  copy.WidthInBytes = size;
  copy.Height = copy.Depth = 1;
  {
    const DriverScope scope(context);
    copy.dstMemoryType = memory_type_of(dst.address);
    copy.srcMemoryType = memory_type_of(src.address);
  }
  if (copy.dstMemoryType == CU_MEMORYTYPE_HOST) {
    copy.dstHost = reinterpret_cast<void*>(dst.address);
  } else {
    copy.dstDevice = dst.address;
  }
  if (copy.srcMemoryType == CU_MEMORYTYPE_HOST) {
    copy.srcHost = reinterpret_cast<const void*>(src.address);
  } else {
    copy.srcDevice = src.address;
  }
  params.node_resources = make<NodeResources>(context, "memcpy");
  params.node_resources->keep_hold(std::move(dst.holder));
  params.node_resources->keep_hold(std::move(src.holder));
  keep_buffers_at(*params.node_resources, dst.address);
  keep_buffers_at(*params.node_resources, src.address);
  return params;
}

NodeParams memset_params(ContextState* context, Operand dst, const MemsetPattern& pattern) {
  const auto [value, element_size, width, height, pitch] = pattern;
  if (element_size != 1 && element_size != 2 && element_size != 4)
    throw std::invalid_argument(cat("a memset's elements must have 1, 2 or 4 bytes, not ", element_size));
  if (element_size < 4 && value >> (8 * element_size) != 0)
    throw std::overflow_error(cat(value, " does not fit an element of ", element_size, " bytes"));
  std::size_t row = 0;
  std::size_t extent = 0;
  if (__builtin_mul_overflow(width, element_size, &row) ||
      __builtin_mul_overflow(height > 0 ? height - 1 : 0, pitch, &extent) ||
      __builtin_add_overflow(extent, row, &extent)) {
    throw std::overflow_error("the memset is larger than the address space");
  }
  if (height > 1 && pitch < row)
    throw std::invalid_argument(cat("a pitch of ", pitch, " bytes is less than a row of ", row));
  check_extent(dst, extent, "destination");

  if (context == nullptr) context = &context_for_node(dst.holder.get());
  NodeParams params(CU_GRAPH_NODE_TYPE_MEMSET, context);
  params.native.memset = {dst.address, pitch, value, element_size, width, height, context->handle()};
  params.node_resources = make<NodeResources>(context, "memset");
  params.node_resources->keep_hold(std::move(dst.holder));
  keep_buffers_at(*params.node_resources, dst.address);
  return params;
}

NodeParams host_params(HostFunction function) {
  const auto callback = make<HostCallback>(std::move(function));
  NodeParams params(CU_GRAPH_NODE_TYPE_HOST, &context_for_node());
  params.native.host.fn = &HostCallback::run;
  params.native.host.userData = callback.get();
  params.node_resources = make<NodeResources>(nullptr, "callback");
  params.node_resources->keep(*callback);
  return params;
}

NodeParams event_params(GraphNodeType type, const Event& event) {
  const auto record = acquire<EventImpl>(event);
  const bool records = type == GraphNodeType::event_record;
  NodeParams params(static_cast<CUgraphNodeType>(type), record->context());
  (records ? params.native.eventRecord.event : params.native.eventWait.event) = record->handle;
  if (records) record->share();
  params.node_resources = make<NodeResources>(record->context(), records ? "event record" : "event wait");
  params.node_resources->keep(*record);
  return params;
}

NodeParams child_params(CUgraph child) {
  NodeParams params(CU_GRAPH_NODE_TYPE_GRAPH);
  params.native.graph.graph = child;
  return params;
}

NodeParams alloc_params(std::size_t size, const GraphAllocOptions& options) {
  NodeParams params(CU_GRAPH_NODE_TYPE_MEM_ALLOC, &context_for_node());
  const auto on = [](int device) {
    return CUmemLocation{CU_MEM_LOCATION_TYPE_DEVICE, Device(device).device_id()};
  };
  auto& alloc = params.native.alloc;
  alloc.bytesize = size;
  alloc.poolProps.allocType = options.memory_type == GraphMemoryType::managed ? CU_MEM_ALLOCATION_TYPE_MANAGED
                                                                              : CU_MEM_ALLOCATION_TYPE_PINNED;
  alloc.poolProps.location = options.memory_type == GraphMemoryType::host
                                 ? CUmemLocation{CU_MEM_LOCATION_TYPE_HOST, 0}
                                 : on(options.device.value_or(params.context->device()));
  for (const int peer : options.peer_access)
    params.peers.push_back({on(peer), CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
  alloc.accessDescs = params.peers.data();
  alloc.accessDescCount = params.peers.size();
  return params;
}

void require_few_branches(std::size_t count) {
  constexpr std::size_t kMaxBranches = 65536;
  if (count > kMaxBranches)
    throw std::invalid_argument(
        cat("a split or a switch can have at most ", kMaxBranches, " branches, got ", count));
}

NodeParams conditional_params(ContextState* context, const GraphCondition& condition,
                              GraphConditionalType type, unsigned count) {
  if (count == 0) throw std::invalid_argument("a switch needs at least one branch");
  require_few_branches(count);
  if (context == nullptr) context = &context_for_node();
  NodeParams params(CU_GRAPH_NODE_TYPE_CONDITIONAL, context);
  params.native.conditional = {.handle = condition.handle,
                               .type = static_cast<CUgraphConditionalNodeType>(type),
                               .size = count,
                               .ctx = context->handle()};
  params.node_resources = make<NodeResources>(context, "conditional", nullptr, Visibility::unlisted);
  return params;
}

}  // namespace tenure::detail
