#pragma once

#include <atomic>
#include <thread>

namespace tenure::detail {

// A lock for a few loads and stores. Its holder never allocates, calls the driver or runs user code.
class SpinLock {
 public:
  void lock() noexcept {
    while (locked_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      for (int spins = 0; locked_.load(std::memory_order_relaxed); ++spins) {
        if (spins > 256) std::this_thread::yield();
      }
    }
  }
  void unlock() noexcept { locked_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> locked_{false};
};

}  // namespace tenure::detail
