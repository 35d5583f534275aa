#pragma once

#include <cstdlib>
#include <string_view>

namespace tenure::detail {

// Whether CUDA_LAUNCH_BLOCKING asks that each launch wait for its kernel.
inline bool is_launch_blocking() {
  const char* setting = std::getenv("CUDA_LAUNCH_BLOCKING");
  return setting != nullptr && std::string_view(setting) == "1";
}

}  // namespace tenure::detail
