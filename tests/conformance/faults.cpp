#include "support.hpp"

namespace conformance {
namespace {

// Linked last, since a GPU may not recover within the process.
using Faults = Gpu;

TEST_F(Faults, ATrapSticksToTheContext) {
  CUdeviceptr plain = allocate();
  CUmemoryPool pool = create_pool();
  const CUdeviceptr pooled = allocate_async(a, bytes, pool);
  int* host = pinned();
  CUevent event = record(b);
  CUgraph graph = create_graph();
  add(graph, {}, "fill", {plain, 1});
  CUgraphExec executable = instantiate(graph);
  CUfunction fill = kernel("fill");
  launch(a, "fault", {}, 1);
  FAILS(LAUNCH_FAILED, cuStreamSynchronize, a);

  FAILS(LAUNCH_FAILED, cuStreamSynchronize, b);
  FAILS(LAUNCH_FAILED, cuCtxSynchronize);
  FAILS(LAUNCH_FAILED, cuEventQuery, event);
  FAILS(LAUNCH_FAILED, cuEventRecord, event, b);
  EXPECT_CODE(ERROR_LAUNCH_FAILED, try_launch(b, fill, {plain, 1}));
  FAILS(LAUNCH_FAILED, cuMemFreeAsync, pooled, b);
  FAILS(LAUNCH_FAILED, cuMemFree, plain);
  FAILS(LAUNCH_FAILED, cuMemFreeHost, host);
  FAILS(LAUNCH_FAILED, cuMemAlloc, &plain, bytes);
  FAILS(LAUNCH_FAILED, cuEventDestroy, event);

  CUcontext current = nullptr;
  CUdevice device = 0;
  unsigned long long id = 0;
  CUstreamCaptureStatus status{};
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  OK(cuCtxGetCurrent, &current);
  OK(cuCtxPushCurrent, context);
  OK(cuCtxPopCurrent, &current);
  OK(cuCtxGetDevice, &device);
  OK(cuCtxGetId, context, &id);
  FAILS(LAUNCH_FAILED, cuStreamGetId, b, &id);
  FAILS(LAUNCH_FAILED, cuStreamGetCtx, b, &current);
  FAILS(LAUNCH_FAILED, cuStreamIsCapturing, b, &status);
  OK(cuThreadExchangeStreamCaptureMode, &mode);
  FAILS(LAUNCH_FAILED, cuStreamDestroy, b);
  OK(cuGraphExecDestroy, executable);
  OK(cuMemPoolGetAttribute, pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &id);
  OK(cuMemPoolTrimTo, pool, 0);
  OK(cuPointerGetAttribute, &device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, pooled);
  cleanups.clear();
  OK(cuMemPoolDestroy, pool);
  OK(cuGraphDestroy, graph);
  OK(cuLibraryUnload, library);
  library = nullptr;
}

}  // namespace
}  // namespace conformance
