#include "base/light_mutex.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

namespace tenure::detail {

[[gnu::noinline]] void LightMutex::wait_and_lock() noexcept {
  constexpr timespec kLongestSleep{.tv_sec = 0, .tv_nsec = 10'000'000};
  waiters_.fetch_add(1);
  while (!try_lock()) {
    if (const std::uint32_t seen = state_.load(); seen != kFree)
      syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, seen, &kLongestSleep);
  }
  waiters_.fetch_sub(1);
}

[[gnu::noinline]] void LightMutex::wake_one() noexcept { syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, 1); }

}  // namespace tenure::detail
