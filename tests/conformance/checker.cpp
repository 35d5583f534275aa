// Provokes each of the checker's reports, in each order that timing could give.
#include <atomic>
#include <thread>
#include <utility>

#include "support.hpp"

namespace conformance {
namespace {

// For the whole program, simulator.cpp too.
[[maybe_unused]] const bool on_the_simulator = insist_on_simulator();

class Checker : public Gpu {
 protected:
  void SetUp() override {
    Gpu::SetUp();
    testing::internal::CaptureStderr();
  }

  void TearDown() override {
    if (!reported_) {
      open();
      OK(cuCtxSynchronize);
      EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
    }
    Gpu::TearDown();
  }

  // The next synchronization fails with a report that has all of these, and that was printed once.
  void expect_report(const std::vector<std::string>& parts) {
    reported_ = true;
    open();
    FAILS(ILLEGAL_ADDRESS, cuCtxSynchronize);
    const std::string detail = error_string(CUDA_ERROR_ILLEGAL_ADDRESS);
    const std::string printed = testing::internal::GetCapturedStderr();
    EXPECT_EQ(printed.find('\n'), printed.size() - 1) << printed;
    for (const std::string& part : parts) {
      EXPECT_NE(detail.find(part), std::string::npos) << part << " is not in: " << detail;
      EXPECT_NE(printed.find(part), std::string::npos) << part << " is not in: " << printed;
    }
  }

  static std::string name_of(CUstream stream) {
    unsigned long long id = 0;
    OK(cuStreamGetId, stream, &id);
    return "stream " + std::to_string(id);
  }

  // Returns once the stream's work has run, in a way that gives the program no order to rely on.
  void let_run(CUstream stream) {
    CUlibrary fresh = load(kernels_ptx);
    EXPECT_CODE(SUCCESS, try_launch(stream, kernel("gate", fresh), shut_gate(0), 1));
  }

  static CUresult mark_cached(CUdeviceptr address, CUstream stream, int cached) {
    void* function = nullptr;
    OK(cuGetProcAddress, "tenureSimMarkCached", &function, 12000, 0, nullptr);
    return reinterpret_cast<CUresult (*)(CUdeviceptr, CUstream, int)>(function)(address, stream, cached);
  }

  CUdeviceptr ready_allocation() {
    const CUdeviceptr address = allocate_async(a);
    OK(cuStreamSynchronize, a);
    return address;
  }

 private:
  bool reported_ = false;
};

TEST_F(Checker, ReportsAUseAfterFree) {
  const CUdeviceptr address = allocate_async(a);
  shut(a);
  OK(cuMemFreeAsync, address, a);
  launch(a, "fill", {address, 1});
  // The address has a new owner by the time that the kernel runs.
  EXPECT_EQ(allocate_async(a), address);
  expect_report(
      {"use after free", "kernel fill on " + name_of(a), "256-byte pool allocation", "cuMemFreeAsync"});
}

TEST_F(Checker, ReportsACopyFromFreedPinnedMemory) {
  int* host = pinned();
  const CUdeviceptr address = allocate();
  OK(cuMemFreeHost, host);
  OK(cuMemcpyAsync, address, address_of(host), bytes, a);
  expect_report({"use after free", "a copy", "pinned", "cuMemFreeHost on the host"});
}

TEST_F(Checker, ReportsAnUnorderedFreeThatComesFirst) {
  const CUdeviceptr address = ready_allocation();
  shut(b);
  launch(b, "fill", {address, 1});
  OK(cuMemFreeAsync, address, a);
  for (int i = 0; i < 100; ++i) OK(cuMemFreeAsync, allocate_async(a), a);
  OK(cuStreamSynchronize, a);
  expect_report({"free not ordered", "kernel fill on " + name_of(b), "cuMemFreeAsync on " + name_of(a)});
}

TEST_F(Checker, ReportsAnUnorderedFreeThatComesLast) {
  const CUdeviceptr address = ready_allocation();
  launch(b, "fill", {address, 1});
  let_run(b);
  OK(cuMemFreeAsync, address, a);
  expect_report({"free not ordered", "kernel fill on " + name_of(b), "cuMemFreeAsync on " + name_of(a)});
}

TEST_F(Checker, ReportsAnUnmapUnderAKernel) {
  const CUdeviceptr address = reserve(2 * mib);
  map(address, 2 * mib);
  shut(b);
  launch(b, "fill", {address, 1});
  OK(cuMemUnmap, address, 2 * mib);
  expect_report({"free not ordered", "cuMemUnmap"});
}

TEST_F(Checker, ReportsADoubleFree) {
  const CUdeviceptr address = allocate_async(a);
  OK(cuMemFreeAsync, address, a);
  FAILS(INVALID_VALUE, cuMemFreeAsync, address, b);
  expect_report({"double free", name_of(a)});
}

TEST_F(Checker, ReportsAnOverrunTowardsANeighbour) {
  const CUdeviceptr address = allocate_async(a, 512);
  allocate_async(a, 512);
  launch(a, "fill", {address, 1}, 129);
  expect_report({"out of bounds", "kernel fill", "0 bytes past the end of the 512-byte"});
}

TEST_F(Checker, ReportsPageableMemoryInAKernel) {
  std::vector<int> pageable(count);
  launch(a, "fill", {address_of(pageable.data()), 1});
  expect_report({"out of bounds", "kernel fill"});
}

TEST_F(Checker, ReportsAWriteToReadOnlyMemory) {
  const CUdeviceptr address = reserve(2 * mib);
  map(address, 2 * mib, CU_MEM_ACCESS_FLAGS_PROT_READ);
  launch(a, "fill", {address, 1});
  expect_report({"without permission", "wrote to"});
}

TEST_F(Checker, ReportsADeadHandle) {
  CUevent event = create_event();
  OK(cuEventDestroy, event);
  FAILS(INVALID_HANDLE, cuEventRecord, event, a);
  expect_report({"dead handle", "cuEventRecord", "cuEventDestroy"});
}

TEST_F(Checker, ReportsAGraphWhoseEventIsDead) {
  CUgraph graph = create_graph();
  CUevent event = create_event();
  CUgraphNode node = nullptr;
  OK(cuGraphAddEventRecordNode, &node, graph, nullptr, 0, event);
  CUgraphExec executable = instantiate(graph);
  OK(cuEventDestroy, event);
  FAILS(INVALID_HANDLE, cuGraphLaunch, executable, a);
  expect_report({"dead handle", "event"});
}

TEST_F(Checker, ReportsAGraphWhoseCodeIsUnloaded) {
  CUgraph graph = create_graph();
  add(graph, {}, "fill", {allocate(), 1});
  CUgraphExec executable = instantiate(graph);
  OK(cuLibraryUnload, std::exchange(library, nullptr));
  OK(cuGraphLaunch, executable, a);
  expect_report({"code unloaded while in use", "kernel fill on " + name_of(a)});
}

TEST_F(Checker, ReportsALaunchOfUnloadedCode) {
  CUfunction fill = kernel("fill");
  OK(cuLibraryUnload, std::exchange(library, nullptr));
  EXPECT_CODE(ERROR_INVALID_HANDLE, try_launch(a, fill, {}));
  expect_report({"code unloaded while in use", "cuLibraryUnload"});
}

TEST_F(Checker, ReportsACallFromAHostFunction) {
  OK(
      cuLaunchHostFunc, a,
      [](void* stream) { FAILS(NOT_PERMITTED, cuStreamQuery, static_cast<CUstream>(stream)); }, b);
  expect_report({"CUDA call from a host function", name_of(a), "cuStreamQuery"});
}

TEST_F(Checker, ReportsAGraphThatReplaysOnFreedMemory) {
  const CUdeviceptr address = allocate();
  CUgraph graph = create_graph();
  add(graph, {}, "fill", {address, 1});
  CUgraphExec executable = instantiate(graph);
  OK(cuMemFree, address);
  OK(cuGraphLaunch, executable, a);
  expect_report({"use after free", "kernel fill"});
}

TEST_F(Checker, ReportsAFreeNodeBesideAUse) {
  CUgraph graph = create_graph();
  CUdeviceptr address = 0;
  CUgraphNode allocation = add_allocation(graph, address);
  CUgraphNode free = nullptr;
  add(graph, {allocation}, "fill", {address, 1});
  OK(cuGraphAddMemFreeNode, &free, graph, &allocation, 1, address);
  OK(cuGraphLaunch, instantiate(graph), a);
  expect_report({"free not ordered", "graph allocation", "graph branch"});
}

TEST_F(Checker, ReportsAUseOfCachedMemory) {
  const CUdeviceptr address = allocate_async(a);
  EXPECT_CODE(SUCCESS, mark_cached(address, a, 1));
  launch(a, "fill", {address, 1});
  EXPECT_CODE(SUCCESS, mark_cached(address, a, 0));
  expect_report({"use after free", "tenureSimMarkCached"});
}

TEST_F(Checker, ReportsCachedMemoryThatChangesStreamsWithoutOrder) {
  const CUdeviceptr address = allocate_async(a);
  launch(a, "fill", {address, 1});
  EXPECT_CODE(SUCCESS, mark_cached(address, a, 1));
  EXPECT_CODE(SUCCESS, mark_cached(address, b, 0));
  expect_report({"free not ordered", name_of(b)});
}

TEST_F(Checker, ReportsAnImportThatOutlivesTheExport) {
  constexpr auto type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  CUmemoryPool pool = create_pool(64 * mib, type);
  const CUdeviceptr address = allocate_async(a, bytes, pool);
  std::intptr_t descriptor = 0;
  CUmemPoolPtrExportData data{};
  CUdeviceptr imported = 0;
  OK(cuMemPoolExportToShareableHandle, &descriptor, pool, type, 0);
  OK(cuMemPoolExportPointer, &data, address);
  OK(cuMemPoolImportFromShareableHandle, &pool, reinterpret_cast<void*>(descriptor), type, 0);
  OK(cuMemPoolImportPointer, &imported, pool, &data);
  OK(cuMemFreeAsync, address, a);
  OK(cuStreamSynchronize, a);
  FAILS(INVALID_VALUE, cuMemPoolImportPointer, &imported, pool, &data);
  launch(a, "fill", {imported, 1});
  expect_report({"use after free", "its exporter has freed"});
}

class HeapChecker : public Checker {
 protected:
  void SetUp() override {
    Checker::SetUp();
    heap_ = load(heap_ptx);
    slot = allocate();
    run(a, "take", 16);
  }
  void run(CUstream stream, const char* name, std::uint64_t argument = 0) {
    EXPECT_CODE(SUCCESS, try_launch(stream, kernel(name, heap_), {slot, argument}, 1));
  }
  CUdeviceptr slot = 0;

 private:
  CUlibrary heap_ = nullptr;
};

TEST_F(HeapChecker, ReportsAUseAfterFree) {
  run(a, "give");
  run(a, "use");
  expect_report({"use after free", "kernel use", "16-byte malloc allocation", "a kernel's free"});
}

TEST_F(HeapChecker, ReportsADoubleFree) {
  run(a, "give");
  run(a, "give");
  expect_report({"double free", "again by kernel give on " + name_of(a)});
}

TEST_F(HeapChecker, ReportsAnUnorderedFree) {
  OK(cuStreamSynchronize, a);
  run(b, "use");
  let_run(b);
  run(a, "give");
  expect_report({"free not ordered", "kernel use on " + name_of(b)});
}

TEST_F(HeapChecker, ReportsAFreeOfOtherMemory) {
  OK(cuMemcpyHtoDAsync, slot, &slot, sizeof(slot), a);
  run(a, "give");
  expect_report({"kernel give", "not from malloc"});
}

TEST_F(Checker, AcceptsEveryKindOfOrder) {
  CUstream third = create_stream();
  const auto poll = [](const std::function<CUresult()>& query) {
    while (query() == CUDA_ERROR_NOT_READY) std::this_thread::yield();
  };
  static std::atomic<bool> called;
  const std::vector<std::function<void()>> orders{
      [&] { OK(cuStreamWaitEvent, a, record(b), 0); },
      [&] {
        OK(cuStreamWaitEvent, third, record(b), 0);
        OK(cuStreamWaitEvent, a, record(third), 0);
      },
      [&] {
        OK(cuStreamWaitEvent, third, record(b), 0);
        OK(cuStreamSynchronize, third);
      },
      [&] { std::thread([&] { OK(cuStreamSynchronize, b); }).join(); },
      [&] { poll([&] { return CALL(cuStreamQuery, b); }); },
      [&] { poll([event = record(b)] { return CALL(cuEventQuery, event); }); },
      [&] { OK(cuCtxSynchronize); },
      [&] { OK(cuMemFree, allocate()); },
      [&] {
        OK(cuLaunchHostFunc, b, [](void*) { called = true, called.notify_all(); }, nullptr);
        called.wait(false);
      },
  };
  for (const auto& order : orders) {
    const CUdeviceptr address = ready_allocation();
    launch(b, "fill", {address, 1});
    order();
    OK(cuMemFreeAsync, address, a);
    OK(cuCtxSynchronize);
  }
}

TEST_F(Checker, AcceptsTheLegacyStreamsOrder) {
  const CUdeviceptr address = ready_allocation();
  CUstream blocking = create_stream(CU_STREAM_DEFAULT);
  shut(blocking);
  launch(blocking, "fill", {address, 1});
  OK(cuStreamDestroy, blocking);
  OK(cuMemFreeAsync, address, CU_STREAM_LEGACY);
}

TEST_F(Checker, AcceptsReuseFarAheadOfTheDevice) {
  const CUdeviceptr sum = allocate();
  launch(a, "fill", {sum, 0});
  shut(a);
  for (unsigned i = 1; i <= 200; ++i) {
    const CUdeviceptr address = allocate_async(a, bytes * (1 + i % 7));
    launch(a, "fill", {address, 0}, count * (1 + i % 7));
    EXPECT_CODE(SUCCESS, mark_cached(address, a, 1));
    EXPECT_CODE(SUCCESS, mark_cached(address, a, 0));
    launch(a, "fill", {address, i});
    launch(a, "copy", {sum, address});
    EXPECT_CODE(SUCCESS, mark_cached(address, a, 1));
    OK(cuMemFreeAsync, address, a);
  }
  open();
  EXPECT_EQ(read(sum), 200);
}

}  // namespace
}  // namespace conformance
