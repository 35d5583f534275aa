#include "tenure/launch.hpp"

#include <optional>

#include "code/arguments.hpp"
#include "code/launch_config.hpp"
#include "code/pending_kernels.hpp"
#include "code/reachability.hpp"
#include "stream/priority.hpp"
#include "stream/stream.hpp"

namespace tenure {

using namespace detail;

namespace {

// NVIDIA's driver waits by itself under CUDA_LAUNCH_BLOCKING, but not for a launch that it has yet to be
// given.
[[gnu::cold, gnu::noinline]] void wait_for_launch(StreamImpl& stream) { alias_of(stream).sync(); }

}  // namespace

// The driver's share of a launch pushes ours out of the processor's caches, so the common case is marked as
// hot, which keeps its code together.
[[gnu::hot]] void launch_with(const Stream& stream, const LaunchConfig& config, const Kernel& kernel,
                              std::span<const Argument> arguments) {
  auto& code = peek<KernelImpl>(kernel);
  PackedArguments packed(code, arguments);
  NativeConfig native(config);
  const auto target = StreamImpl::resolve(stream);
  bool may_overlap = config.programmatic_stream_serialization;
  if (may_overlap && target->reuse_barrier.is_needed(target->timeline())) [[unlikely]] {
    native.forbid_overlap();
    may_overlap = false;
  }
  ContextState& context = *target->context();
  if (config.priority != 0) [[unlikely]]
    require_priority(config.priority, &context);
  require_reachable(code, arguments, context, &target->timeline());
  if (config.grid.x == 0) [[unlikely]]
    return;
  code.note_launch();
  std::optional<BlockingLaunch> blocking;
  if (code.is_blocking) [[unlikely]]
    blocking.emplace(context, code.name());
  const op::Launch launch{&native.config,
                          code.function_in(context),
                          {packed.pointers(), arguments.size()},
                          packed.values(),
                          code.has_own_code ? code.handle : nullptr};
  try {
    const Receipt receipt = target->queue().submit({launch, packed.operands()});
    if (!may_overlap && receipt.outcome != Receipt::Outcome::captured)
      target->reuse_barrier.note_ordinary_launch(receipt.number);
    if (blocking && receipt.outcome != Receipt::Outcome::captured) wait_for_launch(*target);
  } catch (const CudaError& error) {
    const auto result = static_cast<CUresult>(error.code());
    if (error.call() != cu::LaunchKernelEx.name() || result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) throw;
    throw_launch_error(result, cu::LaunchKernelEx, config, code, context);
  }
}

}  // namespace tenure
