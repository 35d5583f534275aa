// What only the simulator has, or promises.
#include <elf.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <thread>

#include "support.hpp"

namespace conformance {
namespace {

using Simulator = Gpu;

TEST_F(Simulator, ACubinRunsThePtxThatWasAttached) {
  Elf64_Ehdr cubin{.e_ident = {ELFMAG0, 'E', 'L', 'F'}, .e_entry = 1};
  CUlibrary loaded = nullptr;
  FAILS(NO_BINARY_FOR_GPU, cuLibraryLoadData, &loaded, &cubin, nullptr, nullptr, 0, nullptr, nullptr, 0);
  EXPECT_NE(error_string(CUDA_ERROR_NO_BINARY_FOR_GPU).find("cubin came with no PTX"), std::string::npos);
  void* attach = nullptr;
  OK(cuGetProcAddress, "tenureSimAttachPtx", &attach, 12000, 0, nullptr);
  EXPECT_CODE(SUCCESS, (reinterpret_cast<CUresult (*)(const void*, std::size_t, const char*)>(attach)(
                           &cubin, sizeof(cubin), kernels_ptx)));
  const Elf64_Ehdr equal = cubin;
  const CUdeviceptr address = allocate();
  EXPECT_CODE(SUCCESS,
              try_launch(a, kernel("fill", load(reinterpret_cast<const char*>(&equal))), {address, 2}));
  EXPECT_EQ(read(address), 2);
}

TEST_F(Simulator, ATrapNamesItsKernelAndPrintsNothing) {
  bool called = false;
  testing::internal::CaptureStderr();
  launch(a, "fault", {}, 1);
  OK(cuLaunchHostFunc, a, [](void* flag) { *static_cast<bool*>(flag) = true; }, &called);
  FAILS(LAUNCH_FAILED, cuStreamSynchronize, a);
  EXPECT_NE(error_string(CUDA_ERROR_LAUNCH_FAILED).find("kernel fault on stream"), std::string::npos);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_FALSE(called);
}

TEST_F(Simulator, TheHostCannotReachDeviceMemory) {
  unsigned char resident = 0;
  EXPECT_NE(mincore(reinterpret_cast<void*>(allocate(4 * mib)), 1, &resident), 0);
}

TEST_F(Simulator, HandlesAreRecycledAndIdsAreNot) {
  unsigned long long before = 0;
  unsigned long long after = 0;
  OK(cuStreamGetId, b, &before);
  OK(cuStreamDestroy, b);
  EXPECT_EQ(create_stream(), b);
  OK(cuStreamGetId, b, &after);
  EXPECT_NE(before, after);
  FAILS(INVALID_HANDLE, cuStreamQuery, reinterpret_cast<CUstream>(0xdead0));
  OK(cuCtxSynchronize);
}

TEST_F(Simulator, APeerNeedsAccess) {
  const CUdeviceptr own = allocate();
  launch(a, "fill", {own, 5});
  OK(cuStreamSynchronize, a);
  CUcontext peer = nullptr;
  OK(cuDevicePrimaryCtxRetain, &peer, 1);
  OK(cuCtxPushCurrent, peer);
  CUstream stream = create_stream();
  const CUdeviceptr theirs = allocate();
  OK(cuCtxEnablePeerAccess, context, 0);
  FAILS(PEER_ACCESS_ALREADY_ENABLED, cuCtxEnablePeerAccess, context, 0);
  launch(stream, "copy", {theirs, own});
  EXPECT_EQ(read(theirs, stream), 5);
  OK(cuCtxDisablePeerAccess, context);
  testing::internal::CaptureStderr();
  launch(stream, "copy", {theirs, own});
  FAILS(ILLEGAL_ADDRESS, cuStreamSynchronize, stream);
  EXPECT_NE(testing::internal::GetCapturedStderr().find("device 1 has no such access"), std::string::npos);
  OK(cuCtxPopCurrent, &peer);
  OK(cuDevicePrimaryCtxRelease, 1);
  OK(cuCtxSynchronize);
}

TEST_F(Simulator, VariablesHaveTheirAlignment) {
  CUlibrary aligned = load(R"(.version 8.0 .target sm_90 .address_size 64
    .global .align 4096 .b8 first[1], second[1];
    .global .attribute(.managed) .align 4096 .b8 third[1], fourth[1];)");
  for (const char* name : {"first", "second", "third", "fourth"}) {
    CUdeviceptr address = 1;
    OK(cuLibraryGetGlobal, &address, nullptr, aligned, name);
    EXPECT_EQ(address % 4096, 0U) << name;
  }
}

TEST_F(Simulator, AnEmptyResourceCannotBeSplit) {
  const CUdevResource empty{.type = CU_DEV_RESOURCE_TYPE_SM};
  unsigned groups = 0;
  FAILS(INVALID_RESOURCE_CONFIGURATION, cuDevSmResourceSplitByCount, nullptr, &groups, &empty, nullptr, 0, 0);
}

TEST_F(Simulator, ACaptureOnAPerThreadStreamEndsWithItsContext) {
  CUcontext other = nullptr;
  OK(cuCtxCreate, &other, nullptr, 0, 0);
  OK(cuStreamBeginCapture, CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_GLOBAL);
  OK(cuCtxDestroy, other);
  OK(cuStreamQuery, CU_STREAM_PER_THREAD);
}

TEST_F(Simulator, ACaptureThatEndsWithItsThreadReleasesItsUserObjects) {
  int* ended = pinned();
  *ended = 0;
  std::thread([&] {
    CUstreamCaptureStatus status{};
    CUgraph graph = nullptr;
    CUuserObject object = nullptr;
    const CUhostFn destructor = [](void* flag) { std::atomic_ref(*static_cast<int*>(flag)).store(1); };
    OK(cuCtxSetCurrent, context);
    OK(cuStreamBeginCapture, CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_GLOBAL);
    OK(cuStreamGetCaptureInfo, CU_STREAM_PER_THREAD, &status, nullptr, &graph, nullptr, nullptr, nullptr);
    OK(cuUserObjectCreate, &object, ended, destructor, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    OK(cuGraphRetainUserObject, graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
  }).join();
  launch(a, "gate", {address_of(ended), 20000}, 1);
  OK(cuStreamSynchronize, a);
  EXPECT_EQ(std::atomic_ref(*ended).load(), 1);
}

TEST_F(Simulator, BranchesOfAGraphRunAtOnce) {
  CUgraph graph = create_graph();
  Arguments gate = shut_gate();
  CUgraphNodeParams params = kernel_node(kernel("gate"), gate, 1);
  add(graph, {}, params);
  CUevent reached = create_event();
  CUgraphNode node = nullptr;
  OK(cuGraphAddEventRecordNode, &node, graph, nullptr, 0, reached);
  OK(cuGraphLaunch, instantiate(graph), a);
  OK(cuEventSynchronize, reached);
  FAILS(NOT_READY, cuStreamQuery, a);
}

TEST_F(Simulator, LongAndDeepGraphsNeedNoDeepStack) {
  constexpr int size = 20000;
  int calls = 0;
  const CUDA_HOST_NODE_PARAMS call{[](void* counter) { ++*static_cast<int*>(counter); }, &calls};
  CUgraph root = create_graph();
  CUgraph empty = create_graph();
  CUgraphNode last = nullptr;
  for (int i = 0; i < size; ++i) OK(cuGraphAddHostNode, &last, root, std::array{last}.data(), i > 0, &call);
  CUgraph inner = root;
  for (int i = 0; i < size; ++i) {
    OK(cuGraphAddChildGraphNode, &last, inner, std::array{last}.data(), i == 0, empty);
    OK(cuGraphChildGraphNodeGetGraph, last, &inner);
  }
  OK(cuGraphAddHostNode, &last, inner, nullptr, 0, &call);
  struct Job {
    static void* run(void* graph) {
      CUgraph clone = nullptr;
      CUgraphExec executable = nullptr;
      OK(cuCtxSetCurrent, static_cast<std::pair<CUcontext, CUgraph>*>(graph)->first);
      OK(cuGraphClone, &clone, static_cast<std::pair<CUcontext, CUgraph>*>(graph)->second);
      OK(cuGraphInstantiateWithFlags, &executable, clone, 0);
      OK(cuGraphDestroy, clone);
      OK(cuGraphLaunch, executable, nullptr);
      OK(cuGraphExecDestroy, executable);
      OK(cuCtxSynchronize);
      return nullptr;
    }
  };
  std::pair job{context, root};
  pthread_attr_t small_stack{};
  pthread_t thread{};
  pthread_attr_init(&small_stack);
  pthread_attr_setstacksize(&small_stack, 256 << 10);
  ASSERT_EQ(pthread_create(&thread, &small_stack, Job::run, &job), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&small_stack);
  EXPECT_EQ(calls, size + 1);
}

TEST_F(Simulator, ThreadsShareItAndNothingPilesUp) {
  const CUdeviceptr shared = allocate();
  launch(a, "fill", {shared, 1});
  OK(cuStreamSynchronize, a);
  const auto churn = [&] {
    OK(cuCtxSetCurrent, context);
    for (int i = 0; i < 400; ++i) {
      CUstream stream = create_stream();
      const CUdeviceptr address = allocate_async(stream);
      launch(stream, "copy", {address, shared}, 1);
      CUevent event = record(stream);
      OK(cuStreamWaitEvent, CU_STREAM_PER_THREAD, event, 0);
      OK(cuMemFreeAsync, address, CU_STREAM_PER_THREAD);
      OK(cuEventDestroy, event);
      OK(cuStreamDestroy, stream);
      // The heap grows with the longest backlog, which would otherwise be up to the scheduler.
      if (i % 16 == 15) OK(cuStreamSynchronize, CU_STREAM_PER_THREAD);
    }
  };
  const auto heap_after_round = [&] {
    std::array threads{std::thread(churn), std::thread(churn), std::thread(churn)};
    for (std::thread& thread : threads) thread.join();
    OK(cuCtxSynchronize);
    OK(cuCtxSynchronize);  // Forgets the streams that the first saw end.
    return mallinfo2().uordblks;
  };
  const std::size_t first = heap_after_round();
  for (int round = 0; round < 3; ++round) heap_after_round();
  // One leaked stream in each step would be several times this.
  EXPECT_LT(heap_after_round(), first + 2 * mib);
}

// These start the program again, so the environment is read anew.
class SimulatorProcess : public testing::Test {
 protected:
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
  [[noreturn]] static void finish() { std::exit(HasFailure()); }
};

TEST_F(SimulatorProcess, TheEnvironmentSetsVersionDevicesAndMemory) {
  const auto check = [] {
    setenv("TENURE_SIM_DRIVER_VERSION", "12040", 1);
    setenv("TENURE_SIM_DEVICES", "3", 1);
    setenv("TENURE_SIM_MEMORY", "64M", 1);
    int number = 0;
    void* function = &number;
    CUcontext context = nullptr;
    CUdeviceptr address = 0;
    FAILS(NOT_INITIALIZED, cuDeviceGetCount, &number);
    OK(cuInit, 0);
    OK(cuDriverGetVersion, &number);
    EXPECT_EQ(number, 12040);
    OK(cuGetProcAddress, "cuMemcpyBatchAsync", &function, 13000, 0, nullptr);
    EXPECT_EQ(function, nullptr);
    OK(cuCtxCreate, &context, nullptr, 0, 2);
    OK(cuMemAlloc, &address, 64 * mib);
    FAILS(OUT_OF_MEMORY, cuMemAllocAsync, &address, 1, nullptr);
    finish();
  };
  EXPECT_EXIT(check(), testing::ExitedWithCode(0), "^$");
}

TEST_F(SimulatorProcess, ABadSettingIsNamed) {
  const auto check = [] {
    setenv("TENURE_SIM_MEMORY", "plenty", 1);
    FAILS(INVALID_VALUE, cuInit, 0);
    EXPECT_NE(error_string(CUDA_ERROR_INVALID_VALUE).find("TENURE_SIM_MEMORY"), std::string::npos);
    finish();
  };
  EXPECT_EXIT(check(), testing::ExitedWithCode(0), "^$");
}

TEST_F(Simulator, AForkedChildIsRefusedByName) {
  const auto query = TENURE_SYMBOL(cuStreamQuery);
  const pid_t child = fork();
  if (child == 0)
    _exit(query(a) != CUDA_ERROR_NOT_INITIALIZED ||
          error_string(CUDA_ERROR_NOT_INITIALIZED).find("fork") == std::string::npos);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(Simulator, ExitLeavesAStuckKernelBehind) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto leave = [&] {
    shut(a, 60000);
    alarm(30);
    std::exit(0);
  };
  EXPECT_EXIT(leave(), testing::ExitedWithCode(0), "^$");
}

}  // namespace
}  // namespace conformance
