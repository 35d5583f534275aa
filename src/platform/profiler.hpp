// Speaks to NVIDIA's profilers through NVTX. Without a profiler these functions do nothing.
#pragma once

#include "tenure/cuda_types.hpp"

namespace tenure::detail {

void push_profiler_range(const char* name) noexcept;
void pop_profiler_range() noexcept;
void name_for_profiler(CUstream stream, const char* name) noexcept;

}  // namespace tenure::detail
