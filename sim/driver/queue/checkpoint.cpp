// A process can checkpoint only itself. Its simulated memory is the host's already, so nothing moves.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>

#include "driver/base/device.hpp"
#include "driver/base/process_lock.hpp"
#include "driver/queue/stream.hpp"

using namespace sim;

namespace {

ProcessLock& lock_of(int pid) {
  require(pid == getpid(), "a simulated process can checkpoint only itself", CUDA_ERROR_NOT_SUPPORTED);
  return process_lock();
}

void change_state(int pid, CUprocessState from, CUprocessState to, const char* otherwise) {
  ProcessLock& lock = lock_of(pid);
  require(lock.state == from, otherwise, CUDA_ERROR_ILLEGAL_STATE);
  lock.state = to;
}

void let_calls_in() {
  process_lock().locker = 0;
  process_lock().unlocked.notify_all();
}

bool has_outstanding_work() {
  for (int ordinal = 0; ordinal < settings().devices; ++ordinal) {
    const auto is_pending = [](const Clock& clock) { return !clock.own.completed(); };
    if (std::ranges::any_of(outstanding_work(device_at(ordinal)), is_pending)) return true;
  }
  return false;
}

}  // namespace

CUresult cuCheckpointProcessGetState(int pid, CUprocessState* state) {
  return api([&] { arg(state) = lock_of(pid).state; });
}

// The simulator has no thread of its own for this, so it names the main one.
CUresult cuCheckpointProcessGetRestoreThreadId(int pid, int* thread) {
  return api([&] {
    lock_of(pid);
    arg(thread) = pid;
  });
}

CUresult cuCheckpointProcessLock(int pid, CUcheckpointLockArgs* arguments) {
  return api([&] {
    ProcessLock& lock = lock_of(pid);
    require(lock.locker == 0, "the process is locked already", CUDA_ERROR_ILLEGAL_STATE);
    lock.locker = this_thread().id;
    const std::chrono::milliseconds limit(arguments ? arguments->timeoutMs : 0);
    const auto start = std::chrono::steady_clock::now();
    while (has_outstanding_work()) {
      if (limit.count() > 0 && std::chrono::steady_clock::now() - start >= limit) {
        let_calls_in();
        fail(CUDA_ERROR_NOT_READY, "the process's work has not ended within the timeout");
      }
      const Unlocked unlocked;
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    lock.state = CU_PROCESS_STATE_LOCKED;
  });
}

CUresult cuCheckpointProcessCheckpoint(int pid, CUcheckpointCheckpointArgs*) {
  return api([&] {
    change_state(pid, CU_PROCESS_STATE_LOCKED, CU_PROCESS_STATE_CHECKPOINTED, "the process must be locked");
  });
}

CUresult cuCheckpointProcessRestore(int pid, CUcheckpointRestoreArgs* arguments) {
  return api([&] {
    for (unsigned index = 0; arguments && index < arguments->gpuPairsCount; ++index) {
      const CUcheckpointGpuPair& pair = (&arg(arguments->gpuPairs))[index];
      require(std::memcmp(&pair.oldUuid, &pair.newUuid, sizeof(CUuuid)) == 0,
              "a simulated process cannot move to another GPU", CUDA_ERROR_NOT_SUPPORTED);
    }
    change_state(pid, CU_PROCESS_STATE_CHECKPOINTED, CU_PROCESS_STATE_LOCKED,
                 "the process must be checkpointed");
  });
}

CUresult cuCheckpointProcessUnlock(int pid, CUcheckpointUnlockArgs*) {
  return api([&] {
    change_state(pid, CU_PROCESS_STATE_LOCKED, CU_PROCESS_STATE_RUNNING,
                 "the process must be locked, and restored if it was checkpointed");
    let_calls_in();
  });
}

// For tests: how many calls have met the process locked.
extern "C" [[gnu::visibility("default")]] CUresult tenureSimCountHeldCalls(size_t* count) {
  return api([&] { arg(count) = process_lock().held_calls; });
}
