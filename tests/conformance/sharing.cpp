// Each test starts this program again as the importer, and hands it descriptors by inheritance.
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "support.hpp"

namespace conformance {
namespace {

constexpr auto by_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
constexpr const char* importer_variable = "TENURE_CONFORMANCE_IMPORTER";

struct Parcel {
  std::intptr_t descriptor;
  CUmemPoolPtrExportData pointer;
  CUipcEventHandle event;
};

int status_of(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

class Sharing : public Gpu {
 protected:
  // In the importer, what the exporter sent.
  static bool receive(Parcel& parcel) {
    return std::getenv(importer_variable) && ::read(STDIN_FILENO, &parcel, sizeof(parcel)) == sizeof(parcel);
  }

  static void run_importer(const Parcel& parcel) {
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    ASSERT_EQ(write(ends[1], &parcel, sizeof(parcel)), static_cast<ssize_t>(sizeof(parcel)));
    if (parcel.descriptor) fcntl(static_cast<int>(parcel.descriptor), F_SETFD, 0);
    posix_spawn_file_actions_t actions{};
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[0], STDIN_FILENO);
    std::string program = "/proc/self/exe";
    std::string brief = "--gtest_brief=1";
    std::string filter = std::string("--gtest_filter=Sharing.") +
                         testing::UnitTest::GetInstance()->current_test_info()->name();
    const std::array<char*, 4> arguments{program.data(), brief.data(), filter.data()};
    pid_t child = 0;
    setenv(importer_variable, "1", 1);
    EXPECT_EQ(posix_spawn(&child, program.c_str(), &actions, nullptr, arguments.data(), environ), 0);
    unsetenv(importer_variable);
    EXPECT_EQ(status_of(child), 0);
    posix_spawn_file_actions_destroy(&actions);
    for (const int end : ends) close(end);
    if (parcel.descriptor) close(static_cast<int>(parcel.descriptor));
  }

  Parcel parcel{};
};

TEST_F(Sharing, TwoImportsOfAPoolsAllocationAreOneMapping) {
  CUmemoryPool pool = nullptr;
  CUdeviceptr address = 0;
  if (receive(parcel)) {
    CUdeviceptr again = 0;
    OK(cuMemPoolImportFromShareableHandle, &pool, reinterpret_cast<void*>(parcel.descriptor), by_descriptor,
       0);
    OK(cuMemPoolImportPointer, &address, pool, &parcel.pointer);
    OK(cuMemPoolImportPointer, &again, pool, &parcel.pointer);
    EXPECT_EQ(again, address);
    FAILS(INVALID_VALUE, cuMemAllocFromPoolAsync, &again, bytes, pool, a);
    launch(a, "increase", {address, 2});
    OK(cuMemFreeAsync, address, a);
    OK(cuStreamSynchronize, a);
    OK(cuMemPoolDestroy, pool);
    return;
  }
  FAILS(INVALID_VALUE, cuMemPoolExportToShareableHandle, &parcel.descriptor, create_pool(), by_descriptor, 0);
  pool = create_pool(64 * mib, by_descriptor);
  OK(cuMemPoolExportToShareableHandle, &parcel.descriptor, pool, by_descriptor, 0);
  address = allocate_async(a, bytes, pool);
  launch(a, "fill", {address, 1});
  OK(cuStreamSynchronize, a);
  OK(cuMemPoolExportPointer, &parcel.pointer, address);
  run_importer(parcel);
  EXPECT_EQ(read(address), 3);
  OK(cuMemFreeAsync, address, a);
}

TEST_F(Sharing, PhysicalMemoryCrossesByDescriptor) {
  const bool importer = receive(parcel);
  const CUmemAllocationProp properties{CU_MEM_ALLOCATION_TYPE_PINNED, by_descriptor, first_device};
  const CUmemAccessDesc access{first_device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  const CUdeviceptr address = reserve(2 * mib);
  CUmemGenericAllocationHandle memory = 0;
  if (importer) {
    OK(cuMemImportFromShareableHandle, &memory, reinterpret_cast<void*>(parcel.descriptor), by_descriptor);
  } else {
    OK(cuMemCreate, &memory, 2 * mib, &properties, 0);
    OK(cuMemExportToShareableHandle, &parcel.descriptor, memory, by_descriptor, 0);
    run_importer(parcel);
  }
  OK(cuMemMap, address, 2 * mib, 0, memory, 0);
  OK(cuMemSetAccess, address, 2 * mib, &access, 1);
  if (importer) launch(a, "fill", {address, 4});
  EXPECT_EQ(read(address), 4);
  OK(cuMemUnmap, address, 2 * mib);
  OK(cuMemRelease, memory);
}

TEST_F(Sharing, AnImportedEventFollowsTheExportersRecord) {
  CUevent event = nullptr;
  if (receive(parcel)) {
    OK(cuIpcOpenEventHandle, &event, parcel.event);
    FAILS(NOT_READY, cuEventQuery, event);
    OK(cuEventDestroy, event);
    return;
  }
  FAILS(INVALID_HANDLE, cuIpcGetEventHandle, &parcel.event, create_event());
  event = create_event(CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING);
  OK(cuIpcGetEventHandle, &parcel.event, event);
  shut(a, 20000);
  OK(cuEventRecord, event, a);
  OK(cuStreamWaitEvent, b, event, 0);
  run_importer(parcel);
  FAILS(NOT_READY, cuStreamQuery, b);
  open();
  OK(cuStreamSynchronize, b);
  OK(cuEventQuery, event);
  FAILS(INVALID_CONTEXT, cuIpcOpenEventHandle, &event, parcel.event);
}

TEST_F(Sharing, AForkedChildCannotInitialize) {
  const auto initialize = TENURE_SYMBOL(cuInit);
  const pid_t child = fork();
  if (child == 0) _exit(initialize(0) != CUDA_ERROR_NOT_INITIALIZED);
  EXPECT_EQ(status_of(child), 0);
  OK(cuStreamQuery, a);
}

}  // namespace
}  // namespace conformance
