#pragma once

#include "driver/context_state.hpp"

namespace tenure::detail {

// Gives the budgets their defaults, by the size of that device, unless they have values already.
void choose_default_budgets(int device);

// For an allocation that is about to take more memory. While more is parked than the budget allows, it waits
// for older work, for a bounded time, and signal handlers may throw. Returns true if it has waited.
bool wait_for_parked_budget();

// Notes how much memory the context's device has left, for memory_stats(), and returns that.
std::size_t sample_free_memory(ContextState& context);

}  // namespace tenure::detail
