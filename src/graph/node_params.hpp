// The work of a node, checked and put in the driver's terms before any graph is touched.
#pragma once

#include "code/arguments.hpp"
#include "driver/context_state.hpp"
#include "graph/shelf.hpp"
#include "tenure/graph_definition.hpp"

namespace tenure::detail {

struct Operation {
  explicit Operation(CUgraphNodeType type, ContextState* context = nullptr) : context(context) {
    params.type = type;
  }
  // Throws for the result of `function`, saying what is wrong with the operation where that is known.
  void check(CUresult code, const DriverFunction& function) const;

  // Gives it a bundle to hold, and returns that. It may be empty.
  Bundle* bring(Hold<Bundle> own) noexcept { return bundle = (held = std::move(own)).get(); }

  CUgraphNodeParams params{};
  ContextState* context;     // To be current when the driver is given it. Null where any will do.
  Bundle* bundle = nullptr;  // Held here, or by the tree that it is for, which is then locked.
  Hold<Bundle> held;
  std::vector<CUmemAccessDesc> peers;  // What an allocation's parameters point to.
};

// A GraphOperand that stays usable if its buffer is closed.
struct Operand {
  Operand(const GraphOperand& given);
  // What the node of `bundle`, if any, keeps in that position.
  Operand(CUdeviceptr address, const Bundle* bundle, std::size_t position);

  CUdeviceptr address;
  Hold<Resource> holder;
};

// Where a new node runs: in the current context, or else in that of `hint`, or else on the first device.
ContextState& context_for_node(const Resource* hint = nullptr);

// Below, a null context stands for context_for_node().

// A launch, which points into its arguments.
class Launch {
 public:
  Launch(ContextState* context, const LaunchConfig& config, const Kernel& kernel,
         std::span<const Argument> arguments);

  // Gives the operation a bundle: one from the shelf of its locked tree, if there is one, or else a new one.
  Operation& bundled(Shelf* shelf = nullptr);

  Operation operation{CU_GRAPH_NODE_TYPE_KERNEL};

 private:
  PackedArguments packed_;
};

void set_launch_config(CUDA_KERNEL_NODE_PARAMS_v3& params, const LaunchConfig& config);
LaunchConfig launch_config_of(const CUDA_KERNEL_NODE_PARAMS_v3& params);
Operation memcpy_operation(ContextState* context, Operand dst, Operand src, std::size_t size);
Operation memset_operation(ContextState* context, Operand dst, const MemsetPattern& pattern);
Operation host_operation(HostFunction function);
Operation event_operation(GraphNodeType type, const Event& event);
Operation child_operation(CUgraph child);
Operation alloc_operation(std::size_t size, const GraphAllocOptions& options);
Operation conditional_operation(ContextState* context, const GraphCondition& condition,
                                GraphConditionalType type, unsigned count);

}  // namespace tenure::detail
