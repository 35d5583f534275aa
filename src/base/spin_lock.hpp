#pragma once

#include <sched.h>

#include <atomic>

namespace tenure::detail {

// Waits for something that another thread ends within a few loads and stores.
template <class Condition>
void spin_while(Condition condition) noexcept {
  for (int spins = 0; condition(); ++spins) {
    if (spins > 256) sched_yield();
  }
}

// For a few loads and stores. Never held across a driver call or user code.
class SpinLock {
 public:
  void lock() noexcept {
    while (locked_.exchange(true)) [[unlikely]]
      spin_while([this] { return locked_.load(std::memory_order_relaxed); });
  }
  void unlock() noexcept { locked_.store(false, std::memory_order_release); }
  bool is_locked() const noexcept { return locked_.load(); }

 private:
  std::atomic<bool> locked_{false};
};

}  // namespace tenure::detail
