// What the rows of entry_points.def refer to, beyond cuda.h.
#pragma once

#include "driver/graph/ids.hpp"
#include "driver/older.hpp"

extern "C" {
CUresult cuCtxCreate_v2(CUcontext* handle, unsigned flags, CUdevice device);
// cudaGL.h declares these two, but needs OpenGL's headers.
[[gnu::visibility("default")]] CUresult cuGraphicsGLRegisterBuffer(CUgraphicsResource* handle,
                                                                   unsigned buffer, unsigned flags);
[[gnu::visibility("default")]] CUresult cuGraphicsGLRegisterImage(CUgraphicsResource* handle, unsigned image,
                                                                  unsigned target, unsigned flags);
CUresult tenureSimAttachPtx(const void* image, size_t size, const char* ptx);
CUresult tenureSimMarkCached(CUdeviceptr address, CUstream stream, int cached);
CUresult tenureSimNameMemory(CUdeviceptr address, size_t size, const char* name);
CUresult tenureSimNameStream(CUstream handle, const char* name);
CUresult tenureSimRevealBookkeeping();
CUresult tenureSimSetBookkeeping(bool (*test)());
CUresult tenureSimSetBounds(CUdeviceptr address, size_t size);
}

namespace sim {

template <auto function, class... Arguments>
CUresult on_per_thread_stream(Arguments... arguments) {
  null_stream_is_per_thread = true;
  const CUresult result = function(arguments...);
  null_stream_is_per_thread = false;
  return result;
}

// The form of a function for which the null stream is the per-thread one.
template <auto function>
constexpr decltype(function) per_thread_form = on_per_thread_stream<function>;

}  // namespace sim
