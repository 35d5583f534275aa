#include "code/launch.hpp"

#include "code/arguments.hpp"
#include "code/launch_config.hpp"
#include "stream/submission.hpp"

namespace tenure {

using namespace detail;

namespace {

// For a launch that the driver has refused with `result`.
[[gnu::cold, gnu::noinline]] void retry_or_throw(CUresult result, ContextState& context,
                                                 const LaunchConfig& config, KernelImpl& kernel,
                                                 const NativeConfig& native, PackedArguments& packed) {
  if (context.may_have_to_be_current(result)) {
    const DriverScope scope(&context);
    result = cu::LaunchKernelEx.attempt(&native.config, reinterpret_cast<CUfunction>(kernel.handle),
                                        packed.pointers(), nullptr);
  }
  if (result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) throw_capture_invalidated(cu::LaunchKernelEx);
  if (result != CUDA_SUCCESS) throw_launch_error(result, cu::LaunchKernelEx, config, kernel, context);
}

// The driver's share of a launch pushes ours out of the processor's caches, so what counts here is how little
// code the common case runs through.
[[gnu::hot, gnu::flatten, gnu::noinline]] bool submit(const Stream& stream, const LaunchConfig& config,
                                                      const Kernel& kernel,
                                                      std::span<const Argument> arguments,
                                                      bool may_be_captured) {
  auto& code = peek<KernelImpl>(kernel);
  PackedArguments packed(code, arguments);
  NativeConfig native(config);

  Submission submission(stream, Submission::Scope::none, packed.operands());
  const bool captured = submission.is_captured();
  if (captured && !may_be_captured) return false;
  native.config.hStream = submission.stream();
  CUfunction function = code.known_function_in(submission.context());
  if (function == nullptr) [[unlikely]] {
    submission.detach();
    function = code.look_up_function(submission.context());
  }
  // Whoever reads a captured node expects a pointer to each argument.
  const CUresult result = cu::LaunchKernelEx.attempt(
      &native.config, function, captured ? packed.pointers() : nullptr, captured ? nullptr : packed.extra());
  if (result != CUDA_SUCCESS) [[unlikely]] {
    submission.detach();
    retry_or_throw(result, submission.context(), config, code, native, packed);
  }
  submission.commit();
  return true;
}

}  // namespace

[[gnu::hot]] void launch_with(const Stream& stream, const LaunchConfig& config, const Kernel& kernel,
                              std::span<const Argument> arguments) {
  submit(stream, config, kernel, arguments, true);
}

[[gnu::hot]] bool detail::launch_unless_captured(const Stream& stream, const LaunchConfig& config,
                                                 const Kernel& kernel, std::span<const Argument> arguments) {
  return submit(stream, config, kernel, arguments, false);
}

}  // namespace tenure
