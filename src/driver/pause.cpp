#include "driver/pause.hpp"

#include "base/interpreter.hpp"
#include "base/wait.hpp"
#include "driver/calling_thread.hpp"
#include "tenure/error.hpp"

namespace tenure::detail {
namespace {

// Pauses are told apart by number, since the thread that ends one need not be the thread that began it.
constinit std::atomic<std::uint64_t> g_pauses{0};
constinit thread_local std::uint64_t t_own_pause = 0;

bool is_gate_open() noexcept { return g_pause.load() != PauseStage::closed; }

}  // namespace

constinit std::atomic<PauseStage> g_pause{PauseStage::none};

bool is_paused_by_this_thread() noexcept { return !is_gate_open() && t_own_pause == g_pauses.load(); }

bool begin_pause() noexcept {
  PauseStage none = PauseStage::none;
  return g_pause.compare_exchange_strong(none, PauseStage::settling);
}

void close_gate() noexcept {
  t_own_pause = ++g_pauses;
  // With the interpreter's lock, no thread that has passed the gate can be holding that.
  interpreter().run_attached([] {
    g_gate_checks.fetch_add(1);
    g_pause.store(PauseStage::closed);
  });
}

void end_pause() noexcept {
  if (g_pause.exchange(PauseStage::none) == PauseStage::closed) g_gate_checks.fetch_sub(1);
  g_pause.notify_all();
}

void pass_gate(bool interruptible) {
  while (!is_gate_open()) {
    if (is_paused_by_this_thread()) {
      throw Error(
          "this thread has locked the process for a checkpoint, so the driver would never answer it; call "
          "unlock() first. Objects may be dropped or closed meanwhile");
    }
    if (interruptible && interpreter().handles_signals()) {
      wait_until([] { return is_gate_open(); }, Clock::duration::max(), Pause::sleep);
    } else {
      const GilRelease gil_release;
      g_pause.wait(PauseStage::closed);
    }
  }
}

}  // namespace tenure::detail
