#pragma once

#include <array>

#include "code/kernel.hpp"
#include "driver/context_state.hpp"
#include "tenure/launch_config.hpp"

namespace tenure::detail {

// A LaunchConfig in the driver's terms, without a stream.
class NativeConfig {
 public:
  explicit NativeConfig(const LaunchConfig& from)
      : config{from.grid.x, from.grid.y, from.grid.z, from.block.x, from.block.y, from.block.z} {
    if (from.shmem_size != 0 || from.cluster || from.is_cooperative ||
        from.programmatic_stream_serialization || from.cluster_scheduling_policy_preference ||
        from.priority != 0) {
      add_options(from);
    }
  }
  NativeConfig(const NativeConfig&) = delete;
  NativeConfig& operator=(const NativeConfig&) = delete;

  // Takes programmatic stream serialization off a launch that has it. It is the last attribute.
  void forbid_overlap() noexcept { --config.numAttrs; }

  CUlaunchConfig config;

 private:
  void add_options(const LaunchConfig& from);

  std::array<CUlaunchAttribute, 5> attributes_;
};

// Throws for a launch, or a kernel node, that `function` has refused. The message names the limit that it
// exceeds, if there is one. Only failures pay for looking the limits up.
[[noreturn]] void throw_launch_error(CUresult code, const DriverFunction& function,
                                     const LaunchConfig& config, KernelImpl& kernel, ContextState& context);

}  // namespace tenure::detail
