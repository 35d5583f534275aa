#pragma once

#include <cstddef>
#include <optional>

namespace tenure {

// Bytes of memory that Tenure has allocated, on all devices and on the host together, as the driver gave
// them.
struct MemoryStats {
  std::size_t live = 0;      // Held by a handle, a graph or an export.
  std::size_t parked = 0;    // Dropped, and kept for pending work.
  std::size_t cached = 0;    // Dropped, and kept for reuse or for an idle device.
  std::size_t reserved = 0;  // Taken from the system: the three above, and whatever else the pools have.
  std::size_t free = 0;      // What the current device has left, for any process.

  // The extremes since the start, or since reset_memory_peaks().
  std::size_t peak_live = 0;
  std::size_t peak_parked = 0;
  std::size_t peak_cached = 0;
  std::size_t peak_reserved = 0;
  std::size_t lowest_free = 0;  // As seen by memory_stats(), and whenever a pool has grown.
};

MemoryStats memory_stats();
// Sets each peak to the present value.
void reset_memory_peaks();

// A budget that is left out stays as it is.
struct MemoryBudgetChanges {
  std::optional<std::size_t> cached{};
  std::optional<std::size_t> parked{};
};

// The bytes that dropped memory may take, over all streams and kinds of memory. Each is at first a sixteenth
// of the device's memory.
struct MemoryBudgets {
  std::size_t cached = 0;  // Past it, the blocks that were dropped first are freed.
  std::size_t parked = 0;  // Past it, an allocation waits for older work, for a second at most.

  operator MemoryBudgetChanges() const noexcept { return {cached, parked}; }
};

MemoryBudgets memory_budgets();
void set_memory_budgets(MemoryBudgetChanges changes);

}  // namespace tenure
