// Gives memory back once the process has stopped dropping any.
#pragma once

#include <atomic>
#include <cstdint>

#include "base/function_ref.hpp"
#include "lifetime/timeline.hpp"

namespace tenure::detail {

// The reaper's thread calls tick() once a period while the watch is on. The watch turns itself off when there
// is nothing left to give back, so that an idle process has no wake-ups.
class IdleWatch {
 public:
  // Memory has gone to a cache, or back to a pool. Call it afterwards, and under no lock.
  static void note_activity() noexcept {
    if (state_.load() != State::active) [[unlikely]]
      turn_on();
  }

 private:
  enum class State : std::uint8_t { off, quiet, active };
  static void turn_on() noexcept;
  static void tick() noexcept;

  static inline constinit std::atomic<State> state_{State::off};
};

// True if no stream that we know has work pending, ours or another library's. It waits for nothing.
bool are_all_streams_idle() noexcept;

// Runs a part of the cleanup that belongs to no resource, in `context` if there is one. A failure becomes a
// warning about `activity`, unless it is a kernel's fault.
void run_cleanup(const char* activity, ContextState* context, FunctionRef<void()> cleanup) noexcept;

}  // namespace tenure::detail
