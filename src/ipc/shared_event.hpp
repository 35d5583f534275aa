#pragma once

#include "tenure/event.hpp"

namespace tenure::detail {

// Whether the event came from another process.
bool is_imported(const Event& event);

}  // namespace tenure::detail
