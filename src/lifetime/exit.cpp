#include "lifetime/exit.hpp"

#include <cstdlib>
#include <future>

#include "driver/fault.hpp"
#include "driver/library.hpp"
#include "lifetime/held_work.hpp"
#include "lifetime/reaper.hpp"
#include "platform/exit_barrier.hpp"

namespace tenure::detail {
namespace {

constexpr auto kAnswerLimit = std::chrono::seconds(1);

// Makes the kinds of call that a release makes, to no effect.
void call_the_driver(const std::vector<Timeline*>& timelines) {
  const CleanupScope cleanup;
  for (Timeline* timeline : timelines) {
    if (timeline->query_progress(timeline->issued(), Timeline::Effort::query) == Timeline::Progress::ended)
      continue;
    const DriverScope scope(timeline->context());
    timeline->context()->probe();
  }
}

// A thread that waits in the driver for a stuck kernel can hold up every other thread's calls, so a thread
// that we can leave behind finds out.
bool driver_is_stuck() noexcept {
  std::vector<Timeline*> busy = Timeline::all();
  std::erase_if(busy, [](const Timeline* timeline) { return timeline->has_ended(timeline->issued()); });
  if (busy.empty()) return false;
  const GilRelease gil_release;
  try {
    std::packaged_task<void()> task([busy] { call_the_driver(busy); });
    const std::future<void> answer = task.get_future();
    std::thread thread(std::move(task));
    const bool stuck = answer.wait_for(kAnswerLimit) == std::future_status::timeout;
    stuck ? thread.detach() : thread.join();
    return stuck;
  } catch (const std::system_error&) {
    return true;  // There is no telling.
  }
}

}  // namespace

void begin_exit() noexcept {
  watch_main_thread_exit();
  if (phase() != Phase::running || called_by_driver()) return;
  if (is_paused()) return Reaper::get().stop(Phase::ended);
  if (HeldWork* held = HeldWork::get()) held->stop();
  Reaper& reaper = Reaper::get();
  reaper.stop(Phase::exiting);
  if (driver_is_stuck()) reaper.stop(Phase::ended);
  reaper.release_due();
  warn_of_unraised_fault();
}

void guard_exit() {
  DriverLibrary::get();
  // Handlers run in reverse, so this one precedes the driver's, and the destructors of statics that are
  // older.
  [[maybe_unused]] static const int registered = std::atexit([] {
    begin_exit();
    Reaper::get().stop(Phase::ended);
  });
}

}  // namespace tenure::detail
