// What a checkpoint does to every other call.
#pragma once

#include <condition_variable>

#include "driver/base/api.hpp"

namespace sim {

struct ProcessLock {
  // Holds an entry point back for as long as the process is locked.
  void pass(const char* name);

  CUprocessState state = CU_PROCESS_STATE_RUNNING;
  std::uint64_t locker = 0;  // The thread that has locked the process, or is doing so. Zero if none has.
  std::size_t held_calls = 0;
  std::condition_variable_any unlocked;
};

inline ProcessLock& process_lock() { return immortal<ProcessLock>(); }

}  // namespace sim
