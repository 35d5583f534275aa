#include "driver/base/process_lock.hpp"

#include "driver/base/device.hpp"

namespace sim {

void ProcessLock::pass(const char* name) {
  const std::string_view call = name;
  if (locker == 0 || call.starts_with("cuCheckpoint") || call == "tenureSimCountHeldCalls") return;
  ++held_calls;
  if (locker == this_thread().id) {
    report_and_fail(CUDA_ERROR_NOT_PERMITTED,
                    text("deadlock: the thread that has locked the process called ", plain_name(call)));
  }
  while (locker != 0) unlocked.wait(driver_lock());
}

}  // namespace sim
