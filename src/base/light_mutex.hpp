#pragma once

#include <atomic>
#include <cstdint>

namespace tenure::detail {

// A mutex for the paths where every atomic instruction shows: it needs one, where std::mutex needs two. The
// price is that unlock() may overlook a waiter that arrives just then, which wakes by itself a little later.
// It must outlast every call of unlock().
class LightMutex {
 public:
  bool try_lock() noexcept { return try_lock_as(kLocked); }
  void lock() noexcept {
    if (!try_lock()) [[unlikely]]
      wait_and_lock();
  }
  void unlock() noexcept {
    state_.store(kFree, std::memory_order_release);
    if (waiters_.load(std::memory_order_relaxed) > 0) [[unlikely]]
      wake_one();
  }

  // Its owner may show a flag, until lower_flag() or unlock(). Raising it as it is locked costs nothing more.
  bool try_lock_flagged() noexcept { return try_lock_as(kFlagged); }
  void raise_flag() noexcept { state_.store(kFlagged); }
  void lower_flag() noexcept { state_.store(kLocked, std::memory_order_release); }
  bool is_flagged() const noexcept { return state_.load() == kFlagged; }

 private:
  static constexpr std::uint32_t kFree = 0;
  static constexpr std::uint32_t kLocked = 1;
  static constexpr std::uint32_t kFlagged = 2;

  bool try_lock_as(std::uint32_t state) noexcept {
    std::uint32_t expected = kFree;
    return state_.compare_exchange_strong(expected, state);
  }
  void wait_and_lock() noexcept;
  void wake_one() noexcept;

  std::atomic<std::uint32_t> state_{kFree};
  std::atomic<std::uint32_t> waiters_{0};
};

}  // namespace tenure::detail
