#pragma once

#include <chrono>

namespace tenure::detail {

// Waits until all submitted work has ended, or until `limit` has passed.
void wait_for_pending_work(std::chrono::seconds limit);

}  // namespace tenure::detail
