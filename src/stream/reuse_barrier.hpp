#pragma once

#include <atomic>
#include <cstdint>

#include "lifetime/timeline.hpp"

namespace tenure::detail {

// Memory is reused in a stream's order, but a launch with programmatic stream serialization may start before
// earlier kernels have ended, and so may a whole chain of them. One ordinary launch has to lie between a
// block's last user and such a launch. This keeps track of whether one does, on one stream.
class ReuseBarrier {
 public:
  // A block has been handed out that the stream's work up to `last_use` may be using.
  void note_reuse(std::uint64_t last_use) noexcept {
    std::uint64_t known = needed_from_.load(std::memory_order_relaxed);
    while (known <= last_use &&
           !needed_from_.compare_exchange_weak(known, last_use + 1, std::memory_order_relaxed)) {
    }
  }
  // The launch with that number starts only once all earlier work has ended.
  void note_ordinary_launch(std::uint64_t number) noexcept {
    latest_ordinary_.store(number, std::memory_order_relaxed);
  }
  // True if the next launch has to be an ordinary one. Captured launches are given no reused memory.
  bool is_needed(const Timeline& timeline) const {
    const std::uint64_t from = needed_from_.load(std::memory_order_relaxed);
    if (from <= latest_ordinary_.load(std::memory_order_relaxed)) return false;
    return !timeline.has_ended(from - 1) && !timeline.is_capturing();
  }

 private:
  std::atomic<std::uint64_t> needed_from_{0};
  std::atomic<std::uint64_t> latest_ordinary_{0};
};

}  // namespace tenure::detail
