#pragma once

#include "ipc/borrower.hpp"
#include "ipc/pool_file.hpp"
#include "memory/pool.hpp"

namespace tenure::detail {

// The file descriptor of a pool that is shared. The pool keeps it.
PoolFile& pool_file(const Pool& pool);
// Throws unless the pool is shared.
void require_shared(const Pool& pool);

// Returns this process's mapping of the pool that came with a lease.
Hold<Pool> pool_of(Grant& grant);
IpcAllocationHandle handle_to(PoolFile& file);

}  // namespace tenure::detail
