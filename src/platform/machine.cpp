#include "platform/machine.hpp"

#include <unistd.h>

#include <ctime>

namespace tenure::detail {

std::size_t host_memory() noexcept {
  static const std::size_t bytes = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  return bytes;
}

std::chrono::nanoseconds coarse_time() noexcept {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

int process_id() noexcept { return getpid(); }

}  // namespace tenure::detail
