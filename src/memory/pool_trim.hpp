// Gives the memory that pools hold and nobody uses back to the system.
#pragma once

#include "base/wait.hpp"
#include "memory/pool.hpp"

namespace tenure::detail {

// A free of the pool's memory has been queued on `timeline`, or without one, on the cleanup stream of
// `context`.
void note_free(Pool& pool, ContextState& context, Timeline* timeline);
// Asks the driver what the pool has from the system, for memory_stats(). Returns true if that has grown.
bool update_reserved(Pool& pool);
void update_reserved_everywhere();
// Call it before the driver's pool is destroyed.
void forget_pool(Pool& pool) noexcept;
// Trims every pool that has had a free. It waits that long for the streams that are in the way, and returns
// false if some still are.
bool trim_pools(Clock::duration limit);
// Trims each of those to the cached budget plus the most that it has used since the last call.
void trim_pools_past_budget() noexcept;
// Trims one pool to `keep` bytes, as far as that needs no wait. The caller holds the pool.
void trim_pool(Pool& pool, std::size_t keep);

}  // namespace tenure::detail
