// Gives memory back once the process has stopped dropping any.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include "base/function_ref.hpp"
#include "base/wait.hpp"
#include "lifetime/timeline.hpp"

namespace tenure::detail {

// The reaper's thread calls tick() once a period while the watch is on. The watch turns itself off when there
// is nothing left to give back, so that an idle process has no wake-ups.
class IdleWatch {
 public:
  static constexpr auto kPeriod = std::chrono::milliseconds(200);

  // Memory has gone to a cache, or back to a pool. Call it afterwards, and under no lock.
  static void note_activity() noexcept {
    if (state_.load() != State::active) [[unlikely]]
      turn_on();
  }
  static bool is_on() noexcept { return state_.load() != State::off; }
  static void tick() noexcept;

  // A hook that gives the pools' unused memory to the system. It waits that long for the frees that are still
  // queued on streams, and returns false if some remain.
  static inline constinit std::atomic<bool (*)(Clock::duration)> trim_pools{nullptr};

 private:
  enum class State : std::uint8_t { off, quiet, active };
  static void turn_on() noexcept;

  static inline constinit std::atomic<State> state_{State::off};
};

// True if no stream that we know has work pending, ours or another library's. It waits for nothing.
bool are_all_streams_idle() noexcept;

// Runs a part of the cleanup that belongs to no resource, in `context` if there is one. A failure becomes a
// warning about `activity`, unless it is a kernel's fault.
void run_cleanup(const char* activity, ContextState* context, FunctionRef<void()> cleanup) noexcept;

}  // namespace tenure::detail
