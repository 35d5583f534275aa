// Which calls wait for work that they were not asked to wait for.
#include <atomic>
#include <latch>
#include <thread>

#include "support.hpp"

namespace conformance {
namespace {

// Whether the call returned only after a kernel on another stream had run out of time.
class Waiting : public Gpu {
 protected:
  bool waits(const std::function<void()>& call, unsigned milliseconds) {
    shut(b, milliseconds);
    call();
    const bool ended = CALL(cuStreamQuery, b) == CUDA_SUCCESS;
    open();
    OK(cuStreamSynchronize, b);
    return ended;
  }
  bool waits(const std::function<void()>& call) { return waits(call, 150); }
  bool goes_ahead(const std::function<void()>& call) { return !waits(call, 1500); }
};

TEST_F(Waiting, SomeReleasesWaitForTheDevice) {
  const CUdeviceptr address = allocate();
  int* host = pinned();
  std::vector<int> registered(mib);
  OK(cuMemHostRegister, registered.data(), mib, 0);
  CUlibrary other = load(kernels_ptx);
  EXPECT_CODE(SUCCESS, try_launch(a, kernel("fill", other), {address, 1}));
  CUarray array = nullptr;
  const CUDA_ARRAY_DESCRIPTOR shape{16, 16, CU_AD_FORMAT_FLOAT, 1};
  OK(cuArrayCreate, &array, &shape);
  EXPECT_TRUE(waits([&] { OK(cuMemFree, address); }));
  EXPECT_TRUE(waits([&] { OK(cuMemFreeHost, host); }));
  EXPECT_TRUE(waits([&] { OK(cuMemHostUnregister, registered.data()); }));
  EXPECT_TRUE(waits([&] { OK(cuLibraryUnload, other); }));
  EXPECT_TRUE(waits([&] { OK(cuArrayDestroy, array); }));
}

// The runtime relies on this to keep an interpreter's lock.
TEST_F(Waiting, ACapturedLaunchPassesAnotherThreadsWaitForTheDevice) {
  const CUdeviceptr target = allocate();
  const CUdeviceptr freed = allocate();
  CUfunction fill = kernel("fill");
  OK(cuStreamBeginCapture, a, CU_STREAM_CAPTURE_MODE_RELAXED);
  shut(b, 10000);
  std::latch freeing(1);
  std::atomic<bool> has_returned{false};
  std::jthread other([&] {
    OK(cuCtxSetCurrent, context);
    freeing.count_down();
    OK(cuMemFree, freed);
    has_returned = true;
  });
  freeing.wait();
  CUstreamCaptureStatus status{};
  for (int node = 0; node < 1000; ++node) {
    EXPECT_CODE(SUCCESS, try_launch(a, fill, {target, 1}));
    OK(cuStreamGetCaptureInfo, a, &status, nullptr, nullptr, nullptr, nullptr, nullptr);
    if (node % 100 == 0) std::this_thread::yield();
  }
  EXPECT_FALSE(has_returned);
  open();
  other.join();
  CUgraph graph = nullptr;
  OK(cuStreamEndCapture, a, &graph);
  OK(cuGraphDestroy, graph);
}

TEST_F(Waiting, NewCodeWaitsForTheDeviceOnce) {
  const CUdeviceptr address = allocate();
  CUlibrary other = nullptr;
  CUfunction function = nullptr;
  const auto named = [&](const char* name) { return reinterpret_cast<CUkernel>(kernel(name, other)); };
  const auto fill = [&] { EXPECT_CODE(SUCCESS, try_launch(a, kernel("fill", other), {address, 1})); };
  std::size_t offset = 0;
  int value = 0;
  EXPECT_TRUE(goes_ahead([&] { other = load(kernels_ptx); }));
  EXPECT_TRUE(waits(fill));
  EXPECT_TRUE(goes_ahead(fill));
  EXPECT_TRUE(
      goes_ahead([&] { EXPECT_CODE(SUCCESS, try_launch(a, kernel("increase", other), {address, 1})); }));
  other = load(kernels_ptx);
  EXPECT_TRUE(waits([&] { OK(cuKernelGetParamInfo, named("fill"), 0, &offset, &offset); }));
  EXPECT_TRUE(goes_ahead(fill));
  other = load(kernels_ptx);
  EXPECT_TRUE(waits([&] { OK(cuLibraryGetGlobal, nullptr, &offset, other, "seven"); }));
  CUmodule module = nullptr;
  EXPECT_TRUE(waits([&] { OK(cuModuleLoadData, &module, kernels_ptx); }));
  other = load(kernels_ptx);
  EXPECT_TRUE(waits([&] { OK(cuKernelGetFunction, &function, named("fill")); }));
  EXPECT_TRUE(goes_ahead(fill));
  other = load(kernels_ptx);
  EXPECT_TRUE(
      goes_ahead([&] { OK(cuKernelGetAttribute, &value, CU_FUNC_ATTRIBUTE_NUM_REGS, named("fill"), 0); }));
  other = load(kernels_ptx);
  Arguments arguments{address, 1};
  CUgraphNodeParams params = kernel_node(kernel("fill", other), arguments);
  EXPECT_TRUE(waits([&] { add(create_graph(), {}, params); }));
  other = load(kernels_ptx);
  EXPECT_TRUE(goes_ahead([&] { OK(cuLibraryUnload, other); }));
}

TEST_F(Waiting, SomeAsynchronousCopiesWaitForTheirStream) {
  const CUdeviceptr device = allocate(8 * mib);
  const CUdeviceptr first = address_of(pinned());
  const CUdeviceptr second = address_of(pinned());
  CUdeviceptr managed = 0;
  OK(cuMemAllocManaged, &managed, bytes, CU_MEM_ATTACH_GLOBAL);
  std::vector<char> storage(8 * mib);
  const CUdeviceptr pageable = address_of(storage.data());
  // The copy may still be running when its call returns, so it is the gate's end that tells.
  const auto outlasts_gate = [&](CUdeviceptr to, CUdeviceptr from, std::size_t size, unsigned milliseconds) {
    shut(b, milliseconds);
    CUevent opened = record(b);
    OK(cuMemcpyAsync, to, from, size, b);
    const bool ended = CALL(cuEventQuery, opened) == CUDA_SUCCESS;
    open();
    OK(cuStreamSynchronize, b);
    return ended;
  };
  EXPECT_TRUE(outlasts_gate(pageable, device, bytes, 150));
  EXPECT_TRUE(outlasts_gate(first, second, bytes, 150));
  EXPECT_TRUE(outlasts_gate(first, pageable, bytes, 150));
  EXPECT_TRUE(outlasts_gate(device, pageable, 8 * mib, 150));
  EXPECT_FALSE(outlasts_gate(device, pageable, 2 * mib, 1500));
  EXPECT_FALSE(outlasts_gate(managed, pageable, bytes, 1500));
  EXPECT_FALSE(outlasts_gate(first, managed, bytes, 1500));
  EXPECT_FALSE(outlasts_gate(first, device, bytes, 1500));
}

TEST_F(Waiting, OtherCallsGoAhead) {
  CUgraph graph = create_graph();
  add(graph, {}, "fill", {allocate(), 1});
  CUgraphExec executable = instantiate(graph);
  const CUdeviceptr pooled = allocate_async(a);
  OK(cuStreamSynchronize, a);
  EXPECT_TRUE(goes_ahead([&] { allocate(); }));
  EXPECT_TRUE(goes_ahead([&] { pinned(); }));
  EXPECT_TRUE(goes_ahead([&] { OK(cuMemFree, pooled); }));
  EXPECT_TRUE(goes_ahead([&] { OK(cuStreamDestroy, create_stream()); }));
  EXPECT_TRUE(goes_ahead([&] { OK(cuGraphExecDestroy, executable); }));
  EXPECT_TRUE(goes_ahead([&] { OK(cuMemFreeAsync, allocate_async(a, bytes, create_pool()), a); }));
  const CUdeviceptr mapped = reserve(2 * mib);
  map(mapped, 2 * mib);
  EXPECT_TRUE(goes_ahead([&] { OK(cuMemUnmap, mapped, 2 * mib); }));
}

}  // namespace
}  // namespace conformance
