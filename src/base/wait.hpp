#pragma once

#include <chrono>
#include <cstdint>

#include "base/function_ref.hpp"

namespace tenure::detail {

using Clock = std::chrono::steady_clock;

// What a waiting thread does between two polls. Either way it ends up sleeping for a small part of the time
// that it has waited so far.
enum class Pause : std::uint8_t {
  spin_first,  // It keeps the core for the first few milliseconds, so as to return sooner.
  sleep,
};

// The one way to wait: polls `done` without the interpreter's lock, and lets signal handlers throw. Returns
// false if `limit` passes first.
bool wait_until(FunctionRef<bool()> done, Clock::duration limit = Clock::duration::max(),
                Pause pause = Pause::spin_first);

}  // namespace tenure::detail
