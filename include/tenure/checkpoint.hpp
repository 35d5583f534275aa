// Saves a process's CUDA state to the host's memory, and brings it back. It needs a driver for CUDA 12.8.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string>

namespace tenure::checkpoint {

enum class ProcessState : std::uint8_t { running, locked, checkpointed, failed };

// From each GPU's UUID at the checkpoint to that of the GPU which takes its place, as Device::uuid() has
// them.
using GpuMapping = std::map<std::string, std::string>;

// A process that uses CUDA: this one or another. It goes through lock(), checkpoint(), restore() and
// unlock().
//
// While this process has locked itself, Tenure leaves the driver alone. Drops and closes take effect after
// unlock(). A call that needs the driver throws on the thread that has locked, and waits on any other.
class Process {
 public:
  explicit Process(int pid);
  static Process current();

  int pid() const noexcept { return pid_; }
  ProcessState state() const;
  // The driver's thread in that process which does the restoring.
  int restore_thread_id() const;

  // Waits for the process's work, and keeps further calls out. A timeout of zero means none.
  void lock(std::chrono::milliseconds timeout = {}) const;
  // Moves a locked process's device memory to the host, and gives its GPUs up.
  void checkpoint() const;
  // Undoes checkpoint(), and leaves the process locked. A mapping needs a driver for CUDA 13.
  void restore(const GpuMapping& gpus = {}) const;
  void unlock() const;

 private:
  int pid_;
};

}  // namespace tenure::checkpoint
