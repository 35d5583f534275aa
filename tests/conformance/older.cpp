// The exported names that cuda.h no longer declares.
#include <array>

#include "support.hpp"

namespace conformance {
namespace {

using Older = Gpu;

TEST_F(Older, AGraphIsBuiltUpdatedAndRunThroughTheFirstSignatures) {
  const CUdeviceptr address = allocate();
  Arguments two{address, 2};
  Arguments five{address, 5};
  // These signatures are older than CUkernel.
  const auto function = [&](const char* name) {
    CUfunction found = nullptr;
    OK(cuKernelGetFunction, &found, reinterpret_cast<CUkernel>(kernel(name)));
    return found;
  };
  CUDA_KERNEL_NODE_PARAMS_v1 fill{function("fill"), 1, 1, 1, count, 1, 1, 0, two.pointers()};
  CUDA_KERNEL_NODE_PARAMS_v1 increase{function("increase"), 1, 1, 1, count, 1, 1, 0, two.pointers()};
  CUgraph graph = create_graph();
  CUgraphNode first = nullptr;
  CUgraphNode second = nullptr;
  CUgraphNode other = nullptr;
  std::size_t found = 1;
  EXPECT_CODE(SUCCESS, call_by_name("cuGraphAddKernelNode", &first, graph, &other, std::size_t{0}, &fill));
  EXPECT_CODE(SUCCESS,
              call_by_name("cuGraphAddKernelNode", &second, graph, &other, std::size_t{0}, &increase));
  EXPECT_CODE(SUCCESS, call_by_name("cuGraphAddDependencies", graph, &first, &second, std::size_t{1}));
  EXPECT_CODE(SUCCESS, call_by_name("cuGraphNodeGetDependencies", second, &other, &found));
  EXPECT_EQ(other, first);

  CUgraphExec executable = nullptr;
  EXPECT_CODE(SUCCESS, call_by_name("cuGraphInstantiate_v2", &executable, graph, &other,
                                    static_cast<char*>(nullptr), std::size_t{0}));
  run(executable);
  EXPECT_EQ(read(address), 4);
  fill.kernelParams = increase.kernelParams = five.pointers();
  EXPECT_CODE(SUCCESS, call_by_name("cuGraphExecKernelNodeSetParams", executable, first, &fill));
  run(executable);
  EXPECT_EQ(read(address), 7);

  CUgraphExecUpdateResult outcome = CU_GRAPH_EXEC_UPDATE_ERROR;
  EXPECT_CODE(SUCCESS, call_by_name("cuGraphKernelNodeSetParams", first, &fill));
  EXPECT_CODE(SUCCESS, call_by_name("cuGraphKernelNodeSetParams", second, &increase));
  EXPECT_CODE(SUCCESS, call_by_name("cuGraphExecUpdate", executable, graph, &other, &outcome));
  EXPECT_EQ(outcome, CU_GRAPH_EXEC_UPDATE_SUCCESS);
  run(executable);
  EXPECT_EQ(read(address), 10);
  OK(cuGraphExecDestroy, executable);

  std::array<CUDA_KERNEL_NODE_PARAMS_v1, 2> got{CUDA_KERNEL_NODE_PARAMS_v1{}, fill};
  EXPECT_CODE(SUCCESS, call_by_name("cuGraphKernelNodeGetParams", second, got.data()));
  EXPECT_EQ(got[0].blockDimX, count);
  EXPECT_EQ(got[1].func, fill.func);
}

TEST_F(Older, TheFirstGetProcAddressFindsTheFirstSignatures) {
  void* function = nullptr;
  EXPECT_CODE(SUCCESS,
              call_by_name("cuGetProcAddress", "cuStreamGetCaptureInfo", &function, 10010, cuuint64_t{0}));
  ASSERT_NE(function, nullptr);
  CUstreamCaptureStatus status{};
  cuuint64_t id = 0;
  CUgraph graph = nullptr;
  EXPECT_CODE(SUCCESS, call_by_name("cuStreamBeginCapture", a));
  using GetInfo = CUresult (*)(CUstream, CUstreamCaptureStatus*, cuuint64_t*);
  EXPECT_CODE(SUCCESS, reinterpret_cast<GetInfo>(function)(a, &status, &id));
  EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
  OK(cuStreamEndCapture, a, &graph);
  OK(cuGraphDestroy, graph);
}

}  // namespace
}  // namespace conformance
