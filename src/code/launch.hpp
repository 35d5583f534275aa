#pragma once

#include "tenure/launch.hpp"

namespace tenure::detail {

// As launch_with(), for arguments that a graph could not keep. False, and nothing done, if the stream is
// capturing.
bool launch_unless_captured(const Stream& stream, const LaunchConfig& config, const Kernel& kernel,
                            std::span<const Argument> arguments);

}  // namespace tenure::detail
