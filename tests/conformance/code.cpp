#include <array>
#include <thread>

#include "support.hpp"

namespace conformance {
namespace {

using Code = Gpu;

TEST_F(Code, KernelsDescribeThemselves) {
  auto* fill = reinterpret_cast<CUkernel>(kernel("fill"));
  const char* name = "";
  std::size_t offset = 0;
  std::size_t size = 0;
  int value = 0;
  OK(cuKernelGetName, &name, fill);
  EXPECT_STREQ(name, "fill");
  OK(cuKernelGetParamInfo, fill, 1, &offset, &size);
  EXPECT_EQ(offset, 8U);
  EXPECT_EQ(size, 4U);
  FAILS(INVALID_VALUE, cuKernelGetParamInfo, fill, 2, &offset, &size);
  std::thread([&] { FAILS(INVALID_CONTEXT, cuKernelGetParamInfo, fill, 0, &offset, &size); }).join();
  OK(cuKernelGetAttribute, &value, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, fill, 0);
  EXPECT_EQ(value, 48 << 10);
  FAILS(NOT_FOUND, cuLibraryGetKernel, &fill, library, "absent");
}

TEST_F(Code, VariablesStartWithTheirValue) {
  CUdeviceptr address = 0;
  std::size_t size = 0;
  int value = 0;
  OK(cuLibraryGetGlobal, &address, &size, library, "seven");
  ASSERT_EQ(size, sizeof(value));
  OK(cuMemcpyDtoH, &value, address, size);
  EXPECT_EQ(value, 7);
}

TEST_F(Code, AModuleRunsAndUnloads) {
  CUmodule module = nullptr;
  CUfunction fill = nullptr;
  const CUdeviceptr address = allocate();
  OK(cuModuleLoadData, &module, kernels_ptx);
  OK(cuModuleGetFunction, &fill, module, "fill");
  EXPECT_CODE(SUCCESS, try_launch(a, fill, {address, 3}));
  OK(cuModuleUnload, module);
  EXPECT_EQ(read(address), 3);
}

TEST_F(Code, KernelsShareAHeapOfLimitedSize) {
  CUlibrary heap = load(heap_ptx);
  int* slot = pinned();
  const auto run = [&](const char* name, std::uint64_t argument = 0) {
    EXPECT_CODE(SUCCESS, try_launch(a, kernel(name, heap), {address_of(slot), argument}, 1));
    OK(cuStreamSynchronize, a);
    return slot[0] != 0 || slot[1] != 0;
  };
  for (int round = 0; round < 16; ++round) {
    ASSERT_TRUE(run("take", mib));
    run("use", round);
    run("use");
    EXPECT_EQ(slot[2], round);
    run("give");
  }
  EXPECT_FALSE(run("take", 64 * mib));
  run("give");
}

TEST_F(Code, BulkCopiesGoThroughSharedMemory) {
  constexpr const char* bulk_ptx = R"(
    .version 8.0
    .target sm_90
    .address_size 64
    .visible .entry copy(.param .u64 to, .param .u64 from) {
      .shared .align 16 .b8 stage[272];
      .shared .align 8 .b64 barrier;
      .reg .pred %p; .reg .b64 %to, %from, %token;
      ld.param.u64 %to, [to];
      ld.param.u64 %from, [from];
      mbarrier.init.shared.b64 [barrier], 1;
      fence.proxy.async;
      mbarrier.arrive.expect_tx.shared.b64 %token, [barrier], 256;
      cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [stage+16], [%from], 256, [barrier];
    AGAIN:
      mbarrier.try_wait.shared.b64 %p, [barrier], %token;
      @!%p bra AGAIN;
      cp.async.bulk.global.shared::cta.bulk_group [%to], [stage+16], 256;
      cp.async.bulk.commit_group;
      cp.async.bulk.wait_group 0;
      ret;
    })";
  const CUdeviceptr from = allocate();
  const CUdeviceptr to = allocate();
  launch(a, "fill", {from, 5});
  EXPECT_CODE(SUCCESS, try_launch(a, kernel("copy", load(bulk_ptx)), {to, from}, 1));
  EXPECT_EQ(read(to), 5);
}

TEST_F(Code, BadImagesAreRefusedWithALog) {
  CUmodule module = nullptr;
  std::array<char, 512> log{};
  std::array names{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void*, 2> values{log.data(), reinterpret_cast<void*>(log.size())};
  const char* broken = ".version 8.0\n.target sm_90\n.address_size 64\n.entry broken( {\n";
  FAILS(INVALID_PTX, cuModuleLoadDataEx, &module, broken, 2, names.data(), values.data());
  EXPECT_NE(std::string(log.data()).find("line 4"), std::string::npos) << log.data();
  FAILS(INVALID_IMAGE, cuModuleLoadData, &module, "this is no kind of code");
  FAILS(FILE_NOT_FOUND, cuModuleLoad, &module, "no such file.ptx");
}

TEST_F(Code, ArgumentsMayComePacked) {
  Arguments packed{allocate(), 6};
  std::size_t size = 12;
  std::array<void*, 5> extra{CU_LAUNCH_PARAM_BUFFER_POINTER, packed.values, CU_LAUNCH_PARAM_BUFFER_SIZE,
                             &size, CU_LAUNCH_PARAM_END};
  const CUlaunchConfig config{1, 1, 1, count, 1, 1, 0, a};
  OK(cuLaunchKernelEx, &config, kernel("fill"), nullptr, extra.data());
  EXPECT_EQ(read(packed.values[0]), 6);
  FAILS(INVALID_VALUE, cuLaunchKernelEx, &config, kernel("fill"), nullptr, nullptr);
  FAILS(INVALID_VALUE, cuLaunchKernelEx, &config, kernel("fill"), packed.pointers(), extra.data());
  size = 16;
  FAILS(LAUNCH_OUT_OF_RESOURCES, cuLaunchKernelEx, &config, kernel("fill"), nullptr, extra.data());
}

TEST_F(Code, LaunchesKeepToTheLimits) {
  Arguments arguments{allocate(mib), 1};
  CUfunction fill = kernel("fill");
  const auto launch_with = [&](CUlaunchConfig config, CUlaunchAttribute attribute = {}) {
    config.hStream = a;
    config.attrs = &attribute;
    config.numAttrs = 1;
    return CALL(cuLaunchKernelEx, &config, fill, arguments.pointers(), nullptr);
  };
  EXPECT_CODE(ERROR_INVALID_VALUE, launch_with({0, 1, 1, 1, 1, 1}));
  EXPECT_CODE(ERROR_INVALID_VALUE, launch_with({1, 65536, 1, 1, 1, 1}));
  EXPECT_CODE(ERROR_INVALID_VALUE, launch_with({1, 1, 1, 1025, 1, 1}));
  EXPECT_CODE(ERROR_INVALID_VALUE, launch_with({1, 1, 1, 1, 1, 65}));
  EXPECT_CODE(ERROR_INVALID_VALUE, launch_with({1, 1, 1, 1, 1, 1, 64 << 10}));
  const auto shared = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  OK(cuKernelSetAttribute, shared, 64 << 10, reinterpret_cast<CUkernel>(fill), 0);
  FAILS(INVALID_VALUE, cuKernelSetAttribute, shared, 228 << 10, reinterpret_cast<CUkernel>(fill), 0);
  EXPECT_CODE(SUCCESS, launch_with({1, 1, 1, 1, 1, 1, 64 << 10}));

  CUlaunchAttribute attribute{CU_LAUNCH_ATTRIBUTE_COOPERATIVE};
  attribute.value.cooperative = 1;
  EXPECT_CODE(SUCCESS, launch_with({4, 1, 1, 32, 1, 1}, attribute));
  EXPECT_CODE(ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, launch_with({1000, 1, 1, 1024, 1, 1}, attribute));
  attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  EXPECT_CODE(SUCCESS, launch_with({1, 1, 1, 32, 1, 1}, attribute));
  attribute.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  attribute.value.clusterDim = {2, 1, 1};
  EXPECT_CODE(SUCCESS, launch_with({4, 1, 1, 32, 1, 1}, attribute));
  EXPECT_CODE(ERROR_INVALID_CLUSTER_SIZE, launch_with({3, 1, 1, 32, 1, 1}, attribute));
  attribute.value.clusterDim = {16, 1, 1};
  EXPECT_CODE(ERROR_INVALID_CLUSTER_SIZE, launch_with({16, 1, 1, 32, 1, 1}, attribute));
  OK(cuStreamSynchronize, a);
}

TEST_F(Code, OccupancyFollowsThreadsAndSharedMemory) {
  CUfunction fill = kernel("fill");
  int blocks = 0;
  int threads = 0;
  std::size_t shared = 0;
  OK(cuOccupancyMaxActiveBlocksPerMultiprocessor, &blocks, fill, 256, 0);
  EXPECT_EQ(blocks, 8);
  OK(cuOccupancyMaxActiveBlocksPerMultiprocessor, &blocks, fill, 32, 40 << 10);
  EXPECT_EQ(blocks, 5);
  OK(cuOccupancyMaxPotentialBlockSize, &blocks, &threads, fill, nullptr, 0, 0);
  EXPECT_EQ(threads, 1024);
  OK(cuOccupancyAvailableDynamicSMemPerBlock, &shared, fill, 8, 256);
  EXPECT_EQ(shared, 29184U);
  const CUlaunchConfig config{16, 1, 1, 32, 1, 1};
  OK(cuOccupancyMaxPotentialClusterSize, &blocks, fill, &config);
  EXPECT_EQ(blocks, 8);
}

}  // namespace
}  // namespace conformance
