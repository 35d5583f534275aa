#include "stream/batch_step.hpp"

#include <optional>

namespace tenure::detail {

void BatchStep::assign(const Operation& operation, std::uint64_t memory) {
  memory_ = memory;
  if (const auto* given = std::get_if<op::Launch>(&operation.what)) {
    Launch& launch = is_launch() ? std::get<Launch>(what_) : what_.emplace<Launch>();
    const CUlaunchConfig& config = *given->config;
    launch.function = given->function;
    launch.kernel = given->kernel;
    launch.shape = {config.gridDimX,  config.gridDimY,  config.gridDimZ,      config.blockDimX,
                    config.blockDimY, config.blockDimZ, config.sharedMemBytes};
    launch.values.assign(given->values.begin(), given->values.end());
    launch.offsets.resize(given->arguments.size());
    for (std::size_t index = 0; index < launch.offsets.size(); ++index)
      launch.offsets[index] = static_cast<const std::byte*>(given->arguments[index]) - given->values.data();
    identity_ = reinterpret_cast<std::uintptr_t>(given->kernel);
    return;
  }
  if (const auto* fill = std::get_if<op::Fill>(&operation.what)) {
    what_ = *fill;
  } else {
    what_ = std::get<op::Copy>(operation.what);
  }
  identity_ = type();
}

std::uint64_t BatchStep::type() const noexcept {
  const auto* fill = std::get_if<op::Fill>(&what_);
  return 1 + what_.index() + (fill != nullptr ? 4 * fill->width : 0);
}

void** BatchStep::point_into(const Launch& launch, Pointers& pointers) {
  void** const first = pointers.resize_for_overwrite(launch.offsets.size());
  for (std::size_t index = 0; index < launch.offsets.size(); ++index)
    first[index] = const_cast<std::byte*>(launch.values.data()) + launch.offsets[index];
  return first;
}

void BatchStep::issue_directly(ContextState& context, CUstream stream) const {
  // Unlike a launch, a fill and a copy need the context to be current.
  std::optional<DriverScope> scope;
  if (!is_launch()) scope.emplace(&context);
  if (const auto* fill = std::get_if<op::Fill>(&what_)) return Operation{*fill}.issue(context, stream);
  if (const auto* copy = std::get_if<op::Copy>(&what_)) return Operation{*copy}.issue(context, stream);
  const auto& launch = std::get<Launch>(what_);
  const auto& shape = launch.shape;
  const CUlaunchConfig config{shape[0], shape[1], shape[2], shape[3], shape[4], shape[5], shape[6]};
  Pointers pointers;
  Operation{op::Launch{&config, launch.function, {point_into(launch, pointers), launch.offsets.size()}}}
      .issue(context, stream);
}

void BatchStep::as_node(CUcontext context, FunctionRef<void(CUgraphNodeParams&)> use) const {
  CUgraphNodeParams params{};
  Pointers pointers;
  if (const auto* launch = std::get_if<Launch>(&what_)) {
    const auto& shape = launch->shape;
    params.type = CU_GRAPH_NODE_TYPE_KERNEL;
    params.kernel = {launch->function, shape[0], shape[1],
                     shape[2],         shape[3], shape[4],
                     shape[5],         shape[6], point_into(*launch, pointers)};
    // A launch takes a kernel in the place of a function, but a node has a field for each.
    if (launch->function == reinterpret_cast<CUfunction>(launch->kernel)) {
      params.kernel.func = nullptr;
      params.kernel.kern = launch->kernel;
      params.kernel.ctx = context;
    }
  } else if (const auto* fill = std::get_if<op::Fill>(&what_)) {
    params.type = CU_GRAPH_NODE_TYPE_MEMSET;
    params.memset = {fill->to, 0, fill->value, static_cast<unsigned>(fill->width), fill->count, 1, context};
  } else {
    const auto& copy = std::get<op::Copy>(what_);
    params.type = CU_GRAPH_NODE_TYPE_MEMCPY;
    params.memcpy.copyCtx = context;
    params.memcpy.copyParams = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                                .srcDevice = copy.from,
                                .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                .dstDevice = copy.to,
                                .WidthInBytes = copy.size,
                                .Height = 1,
                                .Depth = 1};
  }
  use(params);
}

}  // namespace tenure::detail
