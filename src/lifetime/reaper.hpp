#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "base/wait.hpp"
#include "lifetime/parked_holders.hpp"
#include "lifetime/retirement.hpp"

namespace tenure::detail {

// Keeps dead resources until their work has ended. Whoever synchronizes or allocates releases those that are
// due, and so does a background thread, which sleeps without a timer while nothing is parked or scheduled.
class Reaper {
 public:
  Reaper();
  static Reaper& get() noexcept { return immortal<Reaper>(); }
  // How many drains have begun. A drain waits only for what was dropped in an earlier epoch.
  static std::uint32_t drain_epoch() noexcept { return drain_epoch_.load(std::memory_order_relaxed); }
  // True if the calling thread is releasing what it has taken from here.
  static bool is_reaping_on_this_thread() noexcept;

  // Keeps the resource until that work has ended, and then retires it again. For a block that is freed in the
  // order of a timeline, it is enough that this `order` comes to wait for the work.
  void park(Resource& resource, Use until, Timeline* order = nullptr) noexcept;
  // Takes a resource from a thread that may not release it, such as the driver's.
  void defer(Resource& resource) noexcept;
  // Lets go of a hold on such a thread.
  static void drop_later(Hold<Resource> hold) noexcept;
  // Keeps a resource until a thread where it can_release_here() releases what is due.
  void keep_for_other_thread(Resource& resource) noexcept;

  // Releases all whose work has ended, and waits for those that other threads are releasing.
  void release_due();
  // Releases what is due if that is cheap: it runs no user code, waits for nothing, and often does nothing.
  void release_in_passing() noexcept;
  // Releases what the fences show to be due. It runs no user code and waits for nothing.
  void release_passed() noexcept;
  // Releases the blocks of `order` that are parked behind work which that timeline has since waited for.
  void release_ordered_before(Timeline& order) noexcept;
  // Waits until some parked resource is due, and releases it. Returns false if there is nothing to wait for.
  bool wait_for_any();
  // Releases everything that was dropped before. Some of that may go to the caches, or come of emptying them.
  void drain(FunctionRef<void()> empty_caches);
  // Has the background thread run `task` once after that time, in place of any task that is still to come.
  void schedule(void (*task)() noexcept, Clock::duration delay) noexcept;
  // Waits a bounded time for the releases that other threads have taken from here.
  void wait_for_other_threads();
  // Wakes the background thread after a pause.
  void resume() noexcept;
  // Moves the process to the phase `next`, and joins the background thread, unless that takes too long.
  void stop(Phase next) noexcept;

  bool is_idle() const noexcept { return outstanding_.load() == 0; }
  // See ParkedHolders::uses_of_holders().
  Uses uses_of_parked_holders(const Resource& resource);

  // A hook that runs as each drain begins, to take in what other processes have dropped.
  static inline constinit std::atomic<void (*)() noexcept> before_drain{nullptr};
  // A hook that runs the finalizers which an interpreter has left to the draining thread.
  static std::atomic<void (*)()> finish_finalizers;

 private:
  struct Parked {
    std::uint64_t number;
    Resource* resource;
    bool operator<(const Parked& other) const noexcept { return number > other.number; }
  };
  struct QueueKey {
    Timeline* order;  // See park().
    Timeline* awaited;
    auto operator<=>(const QueueKey&) const = default;
  };
  struct Queue {
    std::deque<Parked> heap;  // The earliest number comes first.
    std::uint64_t latest = 0;
  };

  // Counts a new arrival, and wakes or starts the background thread. Needs mutex_.
  void admit(Resource& resource) noexcept;
  // Needs mutex_.
  void wake_thread() noexcept;
  void run_in_background();
  // Runs `release` unlocked, as a batch that synchronizations and drains wait for. It returns how many parked
  // resources it has taken. `lock` has mutex_ on entry, and not on return.
  void run_batch(std::unique_lock<std::mutex>& lock, FunctionRef<std::size_t()> release) noexcept;
  // Asks each timeline how far it is, and releases what is due as one batch.
  void reap(Retirement::Options options) noexcept;
  // Moves what is due to the front of `list`, and returns the new front. Needs mutex_.
  Resource* take_due(Resource* list) noexcept;
  // Does the same for what has been kept for a thread like the calling one.
  Resource* take_kept(Resource* list) noexcept;
  // The work that resources from before `epoch` are parked behind.
  std::vector<Use> awaited_before(std::uint32_t epoch);

  static inline constinit std::atomic<std::uint32_t> drain_epoch_{0};

  std::mutex mutex_;  // Guards all but the atomics. It is never held across a driver call.
  std::condition_variable wake_;
  std::map<QueueKey, Queue> queues_;        // No queue is empty.
  Resource* inbox_ = nullptr;               // What defer() was given.
  Resource* kept_ = nullptr;                // What keep_for_other_thread() was given.
  std::unique_ptr<ParkedHolders> holders_;  // Null until a close() asks, and again once it is stale.
  std::set<std::uint64_t> batches_;         // A ticket for each batch that some thread is releasing.
  std::uint64_t next_ticket_ = 0;
  void (*task_)() noexcept = nullptr;
  Clock::time_point task_time_;
  std::thread thread_;
  bool asleep_ = false;
  bool thread_ended_ = false;

  std::atomic<std::size_t> outstanding_{0};     // The resources that are parked, deferred or in a batch.
  std::atomic<std::uint64_t> old_arrivals_{0};  // The arrivals that some drain has to wait for.
  std::atomic<std::uint64_t> returns_{0};       // The arrivals that came out of a batch.
  std::atomic<Clock::time_point> next_in_passing_{};
};

}  // namespace tenure::detail
