// See Note [Pause] for what happens around a lock of this very process.
#include "tenure/checkpoint.hpp"

#include <charconv>
#include <limits>
#include <vector>

#include "base/text.hpp"
#include "driver/library.hpp"
#include "driver/pause.hpp"
#include "lifetime/held_work.hpp"
#include "lifetime/reaper.hpp"
#include "platform/machine.hpp"

namespace tenure::checkpoint {

using namespace detail;

namespace {

// Not zero from when the driver has locked this process for us until it is seen to run again. Each lock has a
// number of its own, so that an old answer cannot end a newer pause.
constinit std::atomic<std::uint64_t> g_own_lock{0};
constinit std::atomic<std::uint64_t> g_own_locks{0};

template <class Function, class Argument>
void call_for_process(Function& function, int pid, Argument* argument) {
  const GilRelease gil_release;
  if (!function.available()) {
    throw Error(cat("checkpointing needs a driver for CUDA 12.8 or later, and this one is for ",
                    cuda_version(DriverLibrary::get().version())));
  }
  const CUresult code = function.attempt_in_pause(pid, argument);
  if (code == CUDA_ERROR_NOT_SUPPORTED || code == CUDA_ERROR_NOT_FOUND) {
    throw Error(cat("this driver cannot checkpoint process ", pid, ": ",
                    DriverLibrary::get().error(code, function.name()).what()));
  }
  function.check(code);
}

void resume_releases() noexcept {
  end_pause();
  Reaper::get().resume();
}

void end_own_lock(std::uint64_t number) noexcept {
  if (number != 0 && g_own_lock.compare_exchange_strong(number, 0)) resume_releases();
}

CUuuid parse_uuid(const std::string& text) {
  std::string digits = text;
  std::erase(digits, '-');
  CUuuid uuid{};
  bool valid = digits.size() == 2 * sizeof(uuid.bytes);
  for (std::size_t index = 0; valid && index < sizeof(uuid.bytes); ++index) {
    const char* pair = &digits[2 * index];
    std::uint8_t byte = 0;
    valid = std::from_chars(pair, pair + 2, byte, 16).ptr == pair + 2;
    uuid.bytes[index] = static_cast<char>(byte);
  }
  if (!valid)
    throw std::invalid_argument(
        cat("a GPU's UUID has 32 hex characters besides hyphens, unlike '", text, "'"));
  return uuid;
}

}  // namespace

Process::Process(int pid) : pid_(pid) {
  if (pid <= 0) throw std::invalid_argument(cat("pid must be positive, not ", pid));
}

Process Process::current() { return Process(process_id()); }

ProcessState Process::state() const {
  const std::uint64_t own_lock = pid_ == process_id() ? g_own_lock.load() : 0;
  CUprocessState state = CU_PROCESS_STATE_FAILED;
  call_for_process(cu::CheckpointProcessGetState, pid_, &state);
  switch (state) {
    case CU_PROCESS_STATE_RUNNING:
      end_own_lock(own_lock);  // Another process may have unlocked this one.
      return ProcessState::running;
    case CU_PROCESS_STATE_LOCKED: return ProcessState::locked;
    case CU_PROCESS_STATE_CHECKPOINTED: return ProcessState::checkpointed;
    case CU_PROCESS_STATE_FAILED: return ProcessState::failed;
    default:
      throw Error(cat("the driver says that process ", pid_, " is in state ", static_cast<int>(state),
                      ", which Tenure does not know"));
  }
}

int Process::restore_thread_id() const {
  int thread = 0;
  call_for_process(cu::CheckpointProcessGetRestoreThreadId, pid_, &thread);
  return thread;
}

void Process::lock(std::chrono::milliseconds timeout) const {
  if (timeout.count() < 0 || timeout.count() > std::numeric_limits<unsigned>::max())
    throw std::invalid_argument(cat("the timeout must be from 0 to 2**32 - 1 ms, not ", timeout.count()));
  CUcheckpointLockArgs arguments{};
  arguments.timeoutMs = static_cast<unsigned>(timeout.count());
  if (pid_ != process_id()) return call_for_process(cu::CheckpointProcessLock, pid_, &arguments);

  // The driver waits for the work that it has, which has to be all that was submitted.
  if (state() == ProcessState::running) issue_all_held_work();
  // Looking a function up is a call to the driver too.
  (void)cu::CheckpointProcessCheckpoint.available();
  (void)cu::CheckpointProcessRestore.available();
  (void)cu::CheckpointProcessUnlock.available();
  (void)cu::CheckpointProcessGetRestoreThreadId.available();
  if (!begin_pause())
    throw_cuda_error(CUDA_ERROR_ILLEGAL_STATE, cu::CheckpointProcessLock.name(),
                     "this process is locked already");
  try {
    Reaper::get().wait_for_other_threads();
    close_gate();
    call_for_process(cu::CheckpointProcessLock, pid_, &arguments);
  } catch (...) {
    resume_releases();
    throw;
  }
  g_own_lock.store(++g_own_locks);
  // Another thread may have unlocked the process already, and found no pause to end.
  (void)state();
}

void Process::checkpoint() const {
  CUcheckpointCheckpointArgs arguments{};
  call_for_process(cu::CheckpointProcessCheckpoint, pid_, &arguments);
}

void Process::restore(const GpuMapping& gpus) const {
  std::vector<CUcheckpointGpuPair> pairs;
  pairs.reserve(gpus.size());
  for (const auto& [before, after] : gpus) pairs.push_back({parse_uuid(before), parse_uuid(after)});
  CUcheckpointRestoreArgs arguments{};
  if (!pairs.empty()) {
    if (const int version = DriverLibrary::get().version(); version < 13000) {
      throw Error(cat("restoring onto other GPUs needs a driver for CUDA 13.0 or later, and this one is for ",
                      cuda_version(version)));
    }
    arguments.gpuPairs = pairs.data();
    arguments.gpuPairsCount = pairs.size();
  }
  call_for_process(cu::CheckpointProcessRestore, pid_, &arguments);
}

void Process::unlock() const {
  const std::uint64_t own_lock = pid_ == process_id() ? g_own_lock.load() : 0;
  // Another process may have done it for us.
  if (own_lock != 0 && state() == ProcessState::running) return;
  CUcheckpointUnlockArgs arguments{};
  call_for_process(cu::CheckpointProcessUnlock, pid_, &arguments);
  end_own_lock(own_lock);
  // The lock that this has undone may have got its number only since.
  if (pid_ == process_id() && g_own_lock.load() != 0) (void)state();
}

}  // namespace tenure::checkpoint
