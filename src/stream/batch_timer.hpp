#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "base/process.hpp"
#include "base/wait.hpp"
#include "lifetime/held_work.hpp"
#include "lifetime/timeline.hpp"

namespace tenure::detail {

class Batch;

// Knows every stream's batch, and has the thread that issues what has been held for about a millisecond. The
// thread ticks only while work is being held, and then sleeps without a timer. It also destroys the graphs of
// a stream that has used none for a second.
class BatchTimer final : public HeldWork {
 public:
  BatchTimer();
  static BatchTimer& get() { return immortal<BatchTimer>(); }

  // These two need the timeline's submission mutex, under which a batch is therefore known to exist.
  void add(Timeline& timeline, Batch& batch);
  void remove(Timeline& timeline) noexcept;
  // A batch that was empty holds something now.
  void note_held() noexcept;
  bool is_stopped() const noexcept { return stopped_.load(std::memory_order_relaxed); }

  void try_issue(Timeline& timeline) noexcept override;
  void issue(Timeline& timeline) noexcept override;
  void issue_all() noexcept override;
  void forget_graphs(bool may_block) noexcept override;
  void stop() noexcept override;

 private:
  enum class State : std::uint8_t { asleep, ticking, has_news };
  struct Entry {
    Batch* batch;
    std::uint64_t numbered_at_last_tick = 0;
  };

  void run();
  // Issues what was held at the last tick already. Returns false if nothing is held.
  bool tick();
  // Returns once nothing has been held for some ticks.
  void tick_while_busy();
  bool has_batch(Timeline& timeline);
  std::vector<Timeline*> timelines();
  // Runs a member of the timeline's batch under the submission mutex, if there is a batch and the mutex is
  // had.
  void with_batch(Timeline& timeline, bool may_block, void (Batch::*action)() noexcept) noexcept;

  std::mutex mutex_;  // Guards the next two. It is never held across a driver call.
  std::unordered_map<Timeline*, Entry> batches_;
  bool thread_ended_ = false;
  std::condition_variable wake_;
  Clock::time_point next_sweep_;  // Only the thread uses it.
  std::atomic<State> state_{State::asleep};
  std::atomic<bool> stopped_{false};
};

}  // namespace tenure::detail
