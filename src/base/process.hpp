// The phases of the process's life.
#pragma once

#include <atomic>
#include <cstdint>

namespace tenure::detail {

enum class Phase : std::uint8_t {
  running,
  exiting,  // The background thread is gone. A drop releases what is complete, and leaves the rest.
  ended,    // The driver may be gone too. A drop releases nothing.
  forked,   // A child of a process that had loaded the driver. No lock of ours is safe to take.
};

extern std::atomic<Phase> g_phase;
inline Phase phase() noexcept { return g_phase.load(std::memory_order_relaxed); }
inline bool may_release() noexcept { return phase() <= Phase::exiting; }
inline void enter_forked_phase() noexcept { g_phase.store(Phase::forked); }

// The one instance of T, never destroyed: other threads and other libraries' destructors may use it at exit.
template <class T>
T& immortal() {
  static T& instance = *new T;
  return instance;
}

}  // namespace tenure::detail
