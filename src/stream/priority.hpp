#pragma once

#include <optional>

#include "driver/context_state.hpp"

namespace tenure::detail {

// Returns the priority, or the last one if none is given. Throws std::invalid_argument for one that the
// device does not have. A null context stands for ContextState::any().
int require_priority(std::optional<int> priority, ContextState* context = nullptr);

}  // namespace tenure::detail
