// Where memory has gone over time. Both calls throw unless the process was started with TENURE_TRACE=1.
#pragma once

#include <string>
#include <vector>

#include "tenure/lifetime.hpp"

namespace tenure {

// The memory that was live when the most was, since the start or reset_memory_peaks(). The largest is first.
std::vector<ResourceInfo> report_at_peak();
// A self-contained HTML page of memory over time, by name and by line.
std::string memory_page();

}  // namespace tenure
