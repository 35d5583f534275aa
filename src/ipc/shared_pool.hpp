#pragma once

#include "ipc/borrower.hpp"
#include "memory/pool.hpp"

namespace tenure::detail {

// Gives a new pool its file descriptor and its UUID.
void share(Pool& pool);
void unregister(const Pool& pool) noexcept;
// Throws unless the pool is shared.
void require_shared(const Pool& pool);

// Returns this process's mapping of the pool that came with a lease.
Hold<Pool> pool_of(Grant& grant);

}  // namespace tenure::detail
