// The work of a node, checked and put in the driver's terms before any graph is touched.
#pragma once

#include "code/arguments.hpp"
#include "driver/context_state.hpp"
#include "graph/node_resources.hpp"
#include "tenure/graph_definition.hpp"

namespace tenure::detail {

struct NodeParams {
  explicit NodeParams(CUgraphNodeType type, ContextState* context = nullptr) : context(context) {
    native.type = type;
  }
  // Throws for the result of `function`, saying what is wrong with the parameters where that is known.
  void check(CUresult code, const DriverFunction& function) const;

  CUgraphNodeParams native{};
  ContextState* context;               // To be current when the driver is given it. Null where any will do.
  Hold<NodeResources> node_resources;  // Empty for a node that uses nothing.
  std::vector<CUmemAccessDesc> peers;  // What an allocation's parameters point to.
};

// A GraphOperand that stays usable if its buffer is closed.
struct Operand {
  Operand(const GraphOperand& given);
  // An operand that an existing node keeps in that position. `node_resources` is null for a foreign node.
  Operand(CUdeviceptr address, const NodeResources* node_resources, std::size_t position);

  CUdeviceptr address;
  Hold<Resource> holder;
};

// Where a new node runs: in the current context, or else in that of `hint`, or else in ContextState::any().
ContextState& context_for_node(const Resource* hint = nullptr);

// Below, a null context stands for context_for_node().

// The parameters of a kernel node, together with the arguments that they point into.
class KernelNodeParams {
 public:
  KernelNodeParams(ContextState* context, const LaunchConfig& config, const Kernel& kernel,
                   std::span<const Argument> arguments);

  NodeParams params{CU_GRAPH_NODE_TYPE_KERNEL};

 private:
  PackedArguments packed_;
};

void set_launch_config(CUDA_KERNEL_NODE_PARAMS_v3& params, const LaunchConfig& config);
// Gives a kernel node the priority and the cluster scheduling that the configuration names, if any.
void set_scheduling(CUgraphNode node, const LaunchConfig& config);
LaunchConfig launch_config_of(const CUDA_KERNEL_NODE_PARAMS_v3& params);
NodeParams memcpy_params(ContextState* context, Operand dst, Operand src, std::size_t size);
NodeParams memset_params(ContextState* context, Operand dst, const MemsetPattern& pattern);
NodeParams host_params(HostFunction function);
NodeParams event_params(GraphNodeType type, const Event& event);
NodeParams child_params(CUgraph child);
NodeParams alloc_params(std::size_t size, const GraphAllocOptions& options);
// Throws past the limit. Each branch costs a stream or a graph, so an absurd count would hang or crash.
void require_few_branches(std::size_t count);
NodeParams conditional_params(ContextState* context, const GraphCondition& condition,
                              GraphConditionalType type, unsigned count);

}  // namespace tenure::detail
