#include "base/wait.hpp"

#include <algorithm>
#include <thread>

#include "base/interpreter.hpp"

namespace tenure::detail {

using namespace std::chrono_literals;

bool wait_until(FunctionRef<bool()> done, Clock::duration limit, Pause pause) {
  constexpr auto kSpin = 50us;
  constexpr auto kYield = 5ms;
  constexpr auto kLongestSleep = 1ms;
  constexpr auto kSignalPeriod = 20ms;

  const GilRelease gil_release;
  if (done()) return true;
  const auto start = Clock::now();
  Clock::duration next_signal_check = kSignalPeriod;
  while (!done()) {
    const auto waited = Clock::now() - start;
    if (waited >= limit) return false;
    if (waited >= next_signal_check) {
      interpreter().check_signals();
      next_signal_check = waited + kSignalPeriod;
    }
    if (pause == Pause::sleep) {
      std::this_thread::sleep_for(std::clamp<Clock::duration>(waited / 8, kSpin, kLongestSleep));
    } else if (waited > kYield) {
      std::this_thread::sleep_for(std::min<Clock::duration>(waited / 128, kLongestSleep));
    } else if (waited > kSpin) {
      std::this_thread::yield();
    }
  }
  return true;
}

}  // namespace tenure::detail
