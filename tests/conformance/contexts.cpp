#include <thread>

#include "support.hpp"

namespace conformance {
namespace {

using Contexts = Gpu;

TEST(EntryPoints, TheVersionSelectsTheAbi) {
  OK(cuInit, 0);
  const auto find = [](const char* name, int version, CUdriverProcAddressQueryResult expected,
                       cuuint64_t flags = 0) {
    void* function = &version;
    CUdriverProcAddressQueryResult status{};
    OK(cuGetProcAddress, name, &function, version, flags, &status);
    EXPECT_EQ(status, expected) << name;
    return function;
  };
  const auto found = CU_GET_PROC_ADDRESS_SUCCESS;
  EXPECT_EQ(find("cuNoSuchThing", 12000, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND), nullptr);
  EXPECT_EQ(find("cuKernelGetParamInfo", 12000, CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT), nullptr);
  EXPECT_NE(find("cuCtxGetDevice", 2000, found), find("cuCtxGetDevice", 13000, found));
  EXPECT_EQ(find("cuCtxGetDevice", 2000, found), find("cuCtxGetDevice", 12090, found));
  EXPECT_NE(find("cuStreamQuery", 12000, found),
            find("cuStreamQuery", 12000, found, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM));
}

TEST_F(Contexts, TheDeviceHasHoppersLimits) {
  for (const auto& [name, expected] : {std::pair{CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9},
                                       {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
                                       {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 232448},
                                       {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 233472},
                                       {CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, 1}}) {
    int value = 0;
    OK(cuDeviceGetAttribute, &value, name, 0);
    EXPECT_EQ(value, expected) << name;
  }
  CUdevice device = 0;
  FAILS(INVALID_DEVICE, cuDeviceGet, &device, 99);
}

TEST_F(Contexts, EachThreadHasAStack) {
  std::thread([&] {
    CUcontext current = context;
    CUdeviceptr address = 0;
    unsigned long long id = 0;
    OK(cuCtxGetCurrent, &current);
    EXPECT_EQ(current, nullptr);
    FAILS(INVALID_CONTEXT, cuMemAlloc, &address, bytes);
    FAILS(INVALID_CONTEXT, cuCtxPopCurrent, &current);
    FAILS(INVALID_CONTEXT, cuStreamGetId, nullptr, &id);
    OK(cuCtxPushCurrent, context);
    OK(cuMemAlloc, &address, bytes);
    OK(cuCtxPopCurrent, &current);
    EXPECT_EQ(current, context);
  }).join();
}

TEST_F(Contexts, HandlesAndAddressesCarryTheirOwn) {
  const CUdeviceptr plain = allocate();
  int* host = pinned();
  CUevent event = create_event();
  CUfunction fill = kernel("fill");
  OK(cuCtxSetCurrent, nullptr);
  const CUdeviceptr pooled = allocate_async(a);
  EXPECT_CODE(SUCCESS, try_launch(a, fill, {pooled, 1}));
  OK(cuMemFreeAsync, pooled, a);
  OK(cuEventRecord, event, a);
  OK(cuEventSynchronize, event);
  OK(cuEventDestroy, event);
  OK(cuStreamDestroy, b);
  OK(cuMemFree, plain);
  OK(cuMemFreeHost, host);
  OK(cuCtxSetCurrent, context);
}

TEST_F(Contexts, AResetKeepsTheHandleAndChangesTheId) {
  unsigned long long before = 0;
  unsigned long long after = 0;
  unsigned flags = 0;
  int active = 1;
  CUdeviceptr address = allocate();
  CUcontext again = nullptr;
  OK(cuCtxGetId, context, &before);
  reset_context();
  OK(cuDevicePrimaryCtxGetState, 0, &flags, &active);
  EXPECT_FALSE(active);
  OK(cuCtxGetCurrent, &again);
  EXPECT_EQ(again, context);
  FAILS(CONTEXT_IS_DESTROYED, cuCtxGetId, context, &after);
  FAILS(CONTEXT_IS_DESTROYED, cuCtxSynchronize);
  OK(cuCtxSetCurrent, context);
  OK(cuDevicePrimaryCtxRetain, &again, 0);
  EXPECT_EQ(again, context);
  OK(cuCtxGetId, context, &after);
  EXPECT_NE(after, before);
  CUmemorytype type{};
  FAILS(INVALID_VALUE, cuPointerGetAttribute, &type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address);
  a = create_stream();
  address = allocate();
  launch(a, "fill", {address, 3});
  EXPECT_EQ(read(address), 3);
  OK(cuDevicePrimaryCtxRelease, 0);
  OK(cuDevicePrimaryCtxGetState, 0, &flags, &active);
  EXPECT_TRUE(active);
}

TEST_F(Contexts, AGreenOneRulesOutAReset) {
  CUdevResource whole{};
  CUdevResource part{};
  unsigned groups = 1;
  CUdevResourceDesc description = nullptr;
  CUgreenCtx green = nullptr;
  OK(cuDeviceGetDevResource, 0, &whole, CU_DEV_RESOURCE_TYPE_SM);
  OK(cuDevSmResourceSplitByCount, &part, &groups, &whole, nullptr, 0, 16);
  OK(cuDevResourceGenerateDesc, &description, &part, 1);
  OK(cuGreenCtxCreate, &green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
  FAILS(NOT_PERMITTED, cuDevicePrimaryCtxReset, 0);
  OK(cuGreenCtxDestroy, green);
}

TEST_F(Contexts, AGreenOneHasPartOfTheDevice) {
  CUdevResource whole{};
  CUdevResource part{};
  CUdevResource rest{};
  unsigned groups = 1;
  OK(cuDeviceGetDevResource, 0, &whole, CU_DEV_RESOURCE_TYPE_SM);
  OK(cuDevSmResourceSplitByCount, &part, &groups, &whole, &rest, 0, 10);
  EXPECT_EQ(part.sm.smCount, 16U);
  EXPECT_EQ(part.sm.smCount + rest.sm.smCount, whole.sm.smCount);
  EXPECT_EQ(whole.sm.smCoscheduledAlignment, 8U);
  EXPECT_EQ(whole.sm.minSmPartitionSize, 8U);
  FAILS(INVALID_RESOURCE_CONFIGURATION, cuDevSmResourceSplitByCount, nullptr, &groups, &part, nullptr, 0, 8);
  FAILS(INVALID_RESOURCE_CONFIGURATION, cuDevSmResourceSplitByCount, nullptr, &groups, &whole, nullptr, 0,
        999);
  CUdevResourceDesc description = nullptr;
  CUgreenCtx green = nullptr;
  CUcontext converted = nullptr;
  CUcontext of_stream = nullptr;
  CUstream stream = nullptr;
  OK(cuDevResourceGenerateDesc, &description, &part, 1);
  OK(cuGreenCtxCreate, &green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
  OK(cuCtxFromGreenCtx, &converted, green);
  OK(cuCtxGetDevResource, converted, &rest, CU_DEV_RESOURCE_TYPE_SM);
  EXPECT_EQ(rest.sm.smCount, 16U);
  OK(cuGreenCtxStreamCreate, &stream, green, CU_STREAM_NON_BLOCKING, 0);
  OK(cuStreamGetCtx, stream, &of_stream);
  EXPECT_EQ(of_stream, converted);
  const CUdeviceptr address = allocate();
  launch(stream, "fill", {address, 4});
  OK(cuStreamWaitEvent, a, record(stream), 0);
  EXPECT_EQ(read(address), 4);
  OK(cuStreamDestroy, stream);
  OK(cuGreenCtxDestroy, green);
}

}  // namespace
}  // namespace conformance
