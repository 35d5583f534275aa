#pragma once

namespace tenure::detail {

// Returns the NUMA node of the processor that is running the calling thread, or zero if that is not known.
int current_numa_node() noexcept;

}  // namespace tenure::detail
