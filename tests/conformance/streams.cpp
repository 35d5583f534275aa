#include <atomic>
#include <thread>

#include "support.hpp"

namespace conformance {
namespace {

using Streams = Gpu;

TEST_F(Streams, OneThatIsHeldLetsOthersRun) {
  const CUdeviceptr address = allocate();
  shut(b);
  launch(a, "fill", {address, 5});
  EXPECT_EQ(read(address), 5);
  FAILS(NOT_READY, cuStreamQuery, b);
  open();
  OK(cuStreamSynchronize, b);
  OK(cuStreamQuery, b);
}

TEST_F(Streams, AWaitIsForTheRecordOfThatMoment) {
  const CUdeviceptr address = allocate();
  shut(b);
  launch(b, "fill", {address, 1});
  CUevent event = record(b);
  OK(cuStreamWaitEvent, a, event, 0);
  launch(a, "increase", {address, 2});
  OK(cuEventRecord, event, create_stream());
  OK(cuEventSynchronize, event);
  FAILS(NOT_READY, cuStreamQuery, a);
  open();
  EXPECT_EQ(read(address), 3);
}

TEST_F(Streams, TheLegacyOneIsOrderedWithBlockingOnes) {
  const CUdeviceptr address = allocate();
  CUstream blocking = create_stream(CU_STREAM_DEFAULT);
  shut(blocking);
  FAILS(NOT_READY, cuStreamQuery, CU_STREAM_LEGACY);
  OK(cuStreamQuery, CU_STREAM_PER_THREAD);
  launch(blocking, "fill", {address, 1});
  launch(CU_STREAM_LEGACY, "increase", {address, 2});
  launch(CU_STREAM_PER_THREAD, "increase", {address, 4});
  FAILS(NOT_READY, cuStreamQuery, CU_STREAM_PER_THREAD);
  OK(cuEventSynchronize, record(a));
  open();
  EXPECT_EQ(read(address, CU_STREAM_PER_THREAD), 7);
}

TEST_F(Streams, EachThreadHasItsOwnDefault) {
  unsigned long long mine = 0;
  unsigned long long theirs = 0;
  OK(cuStreamGetId, CU_STREAM_PER_THREAD, &mine);
  std::thread([&] {
    OK(cuCtxSetCurrent, context);
    OK(cuStreamGetId, CU_STREAM_PER_THREAD, &theirs);
  }).join();
  EXPECT_NE(mine, theirs);
}

TEST_F(Streams, WorkOutlivesItsStreamAndEvent) {
  const CUdeviceptr address = allocate();
  shut(b);
  launch(b, "fill", {address, 6});
  CUevent event = record(b);
  OK(cuStreamWaitEvent, a, event, 0);
  OK(cuEventDestroy, event);
  OK(cuStreamDestroy, b);
  FAILS(NOT_READY, cuStreamQuery, a);
  open();
  EXPECT_EQ(read(address), 6);
}

TEST_F(Streams, PrioritiesAreClamped) {
  int least = 1;
  int greatest = 1;
  int priority = 1;
  CUstream stream = nullptr;
  OK(cuCtxGetStreamPriorityRange, &least, &greatest);
  OK(cuStreamCreateWithPriority, &stream, 0, -100);
  OK(cuStreamGetPriority, stream, &priority);
  EXPECT_EQ(least, 0);
  EXPECT_EQ(greatest, -5);
  EXPECT_EQ(priority, greatest);
  FAILS(INVALID_VALUE, cuStreamCreate, &stream, 8);
}

TEST_F(Streams, EventsTimeOnlyWhatHasEnded) {
  CUevent start = create_event(CU_EVENT_DEFAULT);
  CUevent end = create_event(CU_EVENT_DEFAULT);
  float milliseconds = 0;
  OK(cuEventQuery, start);
  FAILS(INVALID_HANDLE, cuEventElapsedTime, &milliseconds, start, end);
  OK(cuEventRecord, start, a);
  shut(a);
  OK(cuEventRecord, end, a);
  FAILS(NOT_READY, cuEventElapsedTime, &milliseconds, start, end);
  open();
  CUevent untimed = record(a);
  OK(cuEventSynchronize, untimed);
  OK(cuEventElapsedTime, &milliseconds, start, end);
  EXPECT_GT(milliseconds, 0);
  FAILS(INVALID_HANDLE, cuEventElapsedTime, &milliseconds, start, untimed);
  FAILS(INVALID_VALUE, cuEventCreate, &start, CU_EVENT_INTERPROCESS);
}

TEST_F(Streams, AHostFunctionRunsInOrder) {
  int* values = pinned();
  launch(a, "fill", {address_of(values), 2});
  OK(cuLaunchHostFunc, a, [](void* data) { *static_cast<int*>(data) *= 10; }, values);
  launch(a, "increase", {address_of(values), 1});
  OK(cuStreamSynchronize, a);
  EXPECT_EQ(values[0], 21);
}

TEST_F(Streams, AValueInMemoryHoldsOne) {
  int* flag = pinned();
  OK(cuStreamWriteValue32, a, address_of(flag), 1, 0);
  OK(cuStreamSynchronize, a);
  EXPECT_EQ(*flag, 1);
  OK(cuStreamWaitValue32, a, address_of(flag), 2, CU_STREAM_WAIT_VALUE_GEQ);
  FAILS(NOT_READY, cuStreamQuery, a);
  std::atomic_ref(*flag).store(3);
  OK(cuStreamSynchronize, a);
}

TEST_F(Streams, APerThreadNameTakesTheNullStreamForTheThreadsOwn) {
  unsigned long long own = 0;
  unsigned long long null = 0;
  OK(cuStreamGetId, CU_STREAM_PER_THREAD, &own);
  EXPECT_CODE(SUCCESS, call_by_name("cuStreamGetId_ptsz", CUstream{}, &null));
  EXPECT_EQ(null, own);
  OK(cuStreamGetId, nullptr, &null);
  EXPECT_NE(null, own);

  const CUdeviceptr address = allocate();
  EXPECT_CODE(SUCCESS, call_by_name("cuMemsetD32_v2_ptds", address, 3U, std::size_t{count}));
  EXPECT_EQ(read(address, CU_STREAM_PER_THREAD), 3);
}

}  // namespace
}  // namespace conformance
