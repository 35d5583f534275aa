#include "platform/profiler.hpp"

#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtCuda.h>

#include "tenure/profiler.hpp"

namespace tenure {

void detail::push_profiler_range(const char* name) noexcept { nvtxRangePushA(name); }
void detail::pop_profiler_range() noexcept { nvtxRangePop(); }
void detail::name_for_profiler(CUstream stream, const char* name) noexcept {
  nvtxNameCuStreamA(stream, name);
}

ProfilerRange::ProfilerRange(const std::string& name) noexcept { detail::push_profiler_range(name.c_str()); }
ProfilerRange::~ProfilerRange() { detail::pop_profiler_range(); }

}  // namespace tenure
