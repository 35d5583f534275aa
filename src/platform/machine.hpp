#pragma once

#include <chrono>
#include <cstddef>

namespace tenure::detail {

// The bytes of physical memory that the host has.
std::size_t host_memory() noexcept;
int process_id() noexcept;
// A monotonic time that moves only every few milliseconds, and is quicker to read than steady_clock.
std::chrono::nanoseconds coarse_time() noexcept;

}  // namespace tenure::detail
