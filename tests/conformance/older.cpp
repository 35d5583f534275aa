// The exported names that cuda.h no longer declares, or declares only for the per-thread stream.
#include <array>

#include "support.hpp"

namespace conformance {
namespace {

using Older = Gpu;

// The arguments must have exactly the types of the parameters.
template <class... Values>
CUresult call(const char* name, Values... values) {
  return reinterpret_cast<CUresult (*)(Values...)>(symbol(name))(values...);
}

TEST_F(Older, AGraphIsBuiltUpdatedAndRunThroughTheFirstSignatures) {
  const CUdeviceptr address = allocate();
  Arguments two{address, 2};
  Arguments five{address, 5};
  CUDA_KERNEL_NODE_PARAMS_v1 fill{kernel("fill"), 1, 1, 1, count, 1, 1, 0, two.pointers()};
  CUDA_KERNEL_NODE_PARAMS_v1 increase{kernel("increase"), 1, 1, 1, count, 1, 1, 0, two.pointers()};
  CUgraph graph = create_graph();
  CUgraphNode first = nullptr;
  CUgraphNode second = nullptr;
  CUgraphNode other = nullptr;
  std::size_t found = 1;
  EXPECT_CODE(SUCCESS, call("cuGraphAddKernelNode", &first, graph, &other, std::size_t{0}, &fill));
  EXPECT_CODE(SUCCESS, call("cuGraphAddKernelNode", &second, graph, &other, std::size_t{0}, &increase));
  EXPECT_CODE(SUCCESS, call("cuGraphAddDependencies", graph, &first, &second, std::size_t{1}));
  EXPECT_CODE(SUCCESS, call("cuGraphNodeGetDependencies", second, &other, &found));
  EXPECT_EQ(other, first);

  CUgraphExec executable = nullptr;
  EXPECT_CODE(SUCCESS, call("cuGraphInstantiate_v2", &executable, graph, &other, static_cast<char*>(nullptr),
                            std::size_t{0}));
  run(executable);
  EXPECT_EQ(read(address), 4);
  fill.kernelParams = increase.kernelParams = five.pointers();
  EXPECT_CODE(SUCCESS, call("cuGraphExecKernelNodeSetParams", executable, first, &fill));
  run(executable);
  EXPECT_EQ(read(address), 7);

  CUgraphExecUpdateResult outcome = CU_GRAPH_EXEC_UPDATE_ERROR;
  EXPECT_CODE(SUCCESS, call("cuGraphKernelNodeSetParams", first, &fill));
  EXPECT_CODE(SUCCESS, call("cuGraphKernelNodeSetParams", second, &increase));
  EXPECT_CODE(SUCCESS, call("cuGraphExecUpdate", executable, graph, &other, &outcome));
  EXPECT_EQ(outcome, CU_GRAPH_EXEC_UPDATE_SUCCESS);
  run(executable);
  EXPECT_EQ(read(address), 10);
  OK(cuGraphExecDestroy, executable);

  std::array<CUDA_KERNEL_NODE_PARAMS_v1, 2> got{CUDA_KERNEL_NODE_PARAMS_v1{}, fill};
  EXPECT_CODE(SUCCESS, call("cuGraphKernelNodeGetParams", second, got.data()));
  EXPECT_EQ(got[0].blockDimX, count);
  EXPECT_EQ(got[1].func, fill.func);
}

TEST_F(Older, APerThreadNameTakesTheNullStreamForTheThreadsOwn) {
  unsigned long long own = 0;
  unsigned long long null = 0;
  OK(cuStreamGetId, CU_STREAM_PER_THREAD, &own);
  EXPECT_CODE(SUCCESS, call("cuStreamGetId_ptsz", CUstream{}, &null));
  EXPECT_EQ(null, own);
  OK(cuStreamGetId, nullptr, &null);
  EXPECT_NE(null, own);

  const CUdeviceptr address = allocate();
  EXPECT_CODE(SUCCESS, call("cuMemsetD32_v2_ptds", address, 3U, std::size_t{count}));
  EXPECT_EQ(read(address, CU_STREAM_PER_THREAD), 3);
}

TEST_F(Older, TheFirstGetProcAddressFindsTheFirstSignatures) {
  void* function = nullptr;
  EXPECT_CODE(SUCCESS, call("cuGetProcAddress", "cuStreamGetCaptureInfo", &function, 10010, cuuint64_t{0}));
  ASSERT_NE(function, nullptr);
  CUstreamCaptureStatus status{};
  cuuint64_t id = 0;
  CUgraph graph = nullptr;
  EXPECT_CODE(SUCCESS, call("cuStreamBeginCapture", a));
  using GetInfo = CUresult (*)(CUstream, CUstreamCaptureStatus*, cuuint64_t*);
  EXPECT_CODE(SUCCESS, reinterpret_cast<GetInfo>(function)(a, &status, &id));
  EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
  OK(cuStreamEndCapture, a, &graph);
  OK(cuGraphDestroy, graph);
}

}  // namespace
}  // namespace conformance
