// Note [Pause]
// A driver that is locked for a checkpoint blocks every call. A drop would then block, and a thread that
// blocked with the interpreter's lock would keep the unlocking thread out for good. So we pause first.
//
// A pause closes the gate that every driver call passes anyway, the one that refuses host callbacks
// (calling_thread.hpp), and so it costs a call nothing. At the closed gate a thread lets go of the
// interpreter's lock and waits, but for the one that has paused: that would wait for itself, and so it
// throws. What must never wait asks is_paused() and is put off: a dead resource goes to the reaper, which
// sleeps.
#pragma once

#include <atomic>
#include <cstdint>

namespace tenure::detail {

enum class PauseStage : std::uint8_t {
  none,
  settling,  // No release begins, and those under way can still finish.
  closed,    // No call reaches the driver.
};

extern std::atomic<PauseStage> g_pause;
inline bool is_paused() noexcept { return g_pause.load(std::memory_order_relaxed) != PauseStage::none; }
// True if the gate is closed, and the calling thread has closed it.
bool is_paused_by_this_thread() noexcept;

// Starts to settle. Returns false if there is a pause already.
[[nodiscard]] bool begin_pause() noexcept;
// For the thread that has begun the pause.
void close_gate() noexcept;
// Any one thread may end the pause, at either stage.
void end_pause() noexcept;
// Returns once the gate is open. If `interruptible`, it throws what a signal's handler raises.
void pass_gate(bool interruptible);

}  // namespace tenure::detail
