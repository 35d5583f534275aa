#include "lifetime/reaper.hpp"

#include <algorithm>
#include <memory>

#include "driver/bookkeeping.hpp"
#include "lifetime/held_work.hpp"
#include "platform/fork.hpp"
#include "platform/thread.hpp"

namespace tenure::detail {
namespace {

using namespace std::chrono_literals;
using Effort = Timeline::Effort;
using Progress = Timeline::Progress;

constexpr auto kPollPeriod = 2ms;
// A poll costs about a microsecond for each stream. With many, this keeps the thread to a few percent of a
// core.
constexpr auto kPollPeriodPerStream = 40us;
constexpr auto kJoinLimit = 1s;
// A finalizer on another thread may want a lock that the waiting thread's caller holds. That must not be a
// deadlock.
constexpr auto kFinalizerLimit = 5s;

// How many batches of due resources this thread is in the middle of releasing.
constinit thread_local int t_batches = 0;
// Set while a drain runs the finalizers that were left to its thread. It has to wait for what those drop too.
constinit thread_local const std::uint32_t* t_drain_epoch = nullptr;

class DrainEpochScope {
 public:
  explicit DrainEpochScope(const std::uint32_t& epoch) : outer_(std::exchange(t_drain_epoch, &epoch)) {}
  DrainEpochScope(const DrainEpochScope&) = delete;
  DrainEpochScope& operator=(const DrainEpochScope&) = delete;
  ~DrainEpochScope() { t_drain_epoch = outer_; }

 private:
  const std::uint32_t* outer_;
};

}  // namespace

// Not inline, or an extension with hidden symbols would set a copy of its own.
constinit std::atomic<void (*)()> Reaper::finish_finalizers{nullptr};

// A child that was forked before the driver was loaded goes on releasing, and needs a thread of its own.
Reaper::Reaper() {
  const auto start_afresh = [] {
    Reaper& reaper = get();
    // Destroying either of these would wait for the parent's thread.
    std::construct_at(&reaper.thread_);
    std::construct_at(&reaper.wake_);
    reaper.asleep_ = false;
    reaper.batches_.clear();
    reaper.mutex_.unlock();
  };
  add_fork_hooks({.before = [] { get().mutex_.lock(); },
                  .in_parent = [] { get().mutex_.unlock(); },
                  .in_child = start_afresh});
}

bool Reaper::is_reaping_on_this_thread() noexcept { return t_batches > 0; }

void Reaper::admit(Resource& resource) noexcept {
  if (t_drain_epoch != nullptr) resource.drain_epoch_ = *t_drain_epoch - 1;
  outstanding_.fetch_add(1);
  if (resource.drain_epoch_ != drain_epoch()) old_arrivals_.fetch_add(1);
  if (t_batches > 0) returns_.fetch_add(1);
  wake_thread();
}

void Reaper::schedule(void (*task)() noexcept, Clock::duration delay) noexcept {
  if (phase() != Phase::running) return;
  const std::lock_guard lock(mutex_);
  task_ = task;
  task_time_ = Clock::now() + delay;
  wake_thread();
}

void Reaper::resume() noexcept {
  const std::lock_guard lock(mutex_);
  wake_.notify_all();
}

void Reaper::wake_thread() noexcept {
  if (asleep_) wake_.notify_all();
  if (thread_.joinable() || phase() != Phase::running) return;

  try {
    thread_ = start_background_thread("tenure-reaper", [this] { run_in_background(); });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the next arrival tries again.
  }
}

void Reaper::park(Resource& resource, Use until, Timeline* order) noexcept {
  resource.set_stage(LifeStage::parked);
  const std::lock_guard lock(mutex_);
  Queue& queue = queues_[{order, until.timeline}];
  queue.heap.push_back({until.number, &resource});
  std::push_heap(queue.heap.begin(), queue.heap.end());
  queue.latest = std::max<std::uint64_t>(queue.latest, until.number);
  if (holders_) holders_->add(resource);
  admit(resource);
}

void Reaper::defer(Resource& resource) noexcept {
  const std::lock_guard lock(mutex_);
  resource.next_ = std::exchange(inbox_, &resource);
  admit(resource);
}

void Reaper::keep_for_other_thread(Resource& resource) noexcept {
  const std::lock_guard lock(mutex_);
  resource.next_ = std::exchange(kept_, &resource);
  admit(resource);
}

void Reaper::drop_later(Hold<Resource> hold) noexcept {
  const InHostCallback as_if;
  hold = {};
}

void Reaper::run_in_background() {
  const auto stopping = [] { return phase() != Phase::running; };
  std::unique_lock lock(mutex_);
  const auto has_parked = [&] { return !queues_.empty() || inbox_ != nullptr; };
  while (!stopping()) {
    if (has_parked() && !is_paused()) {
      // Sleeping first leaves short work to the sync() that is probably on its way.
      const auto period = std::max<Clock::duration>(kPollPeriod, kPollPeriodPerStream * std::ssize(queues_));
      if (wake_.wait_for(lock, period, stopping)) break;
      lock.unlock();
      reap({.effort = Effort::poll});
      lock.lock();
    } else {
      asleep_ = true;
      if (task_ == nullptr || is_paused()) {
        wake_.wait(lock);
      } else {
        wake_.wait_until(lock, Clock::time_point(task_time_));
      }
      asleep_ = false;
    }
    if (stopping() || is_paused() || task_ == nullptr || Clock::now() < task_time_) continue;
    run_batch(lock, [task = std::exchange(task_, nullptr)] {
      task();
      return std::size_t{0};
    });
    lock.lock();
  }
  thread_ended_ = true;
  wake_.notify_all();
}

void Reaper::stop(Phase next) noexcept {
  if (phase() >= next) return;
  const GilRelease gil_release;
  std::unique_lock lock(mutex_);
  g_phase.store(next);
  wake_.notify_all();
  if (!thread_.joinable()) return;
  const bool ended = wake_.wait_for(lock, kJoinLimit, [&] { return thread_ended_; });
  std::thread thread = std::move(thread_);
  lock.unlock();
  ended ? thread.join() : thread.detach();
}

Resource* Reaper::take_due(Resource* list) noexcept {
  const auto take = [&](Resource* resource) { resource->next_ = std::exchange(list, resource); };
  for (auto entry = queues_.begin(); entry != queues_.end();) {
    const Timeline* timeline = entry->first.awaited;
    Queue& queue = entry->second;
    if (timeline->has_ended(queue.latest)) {
      for (const Parked& parked : queue.heap) take(parked.resource);
      queue.heap.clear();
    }
    for (; !queue.heap.empty() && timeline->has_ended(queue.heap.front().number); queue.heap.pop_back()) {
      std::pop_heap(queue.heap.begin(), queue.heap.end());
      take(queue.heap.back().resource);
    }
    entry = queue.heap.empty() ? queues_.erase(entry) : std::next(entry);
  }
  return list;
}

Resource* Reaper::take_kept(Resource* list) noexcept {
  for (Resource* rest = std::exchange(kept_, nullptr); rest != nullptr;) {
    Resource* const resource = std::exchange(rest, rest->next_);
    resource->next_ = std::exchange(resource->can_release_here() ? list : kept_, resource);
  }
  return list;
}

void Reaper::reap(Retirement::Options options) noexcept {
  SmallVector<Use, 8> awaited;
  std::unique_lock lock(mutex_);
  if (is_paused()) return;
  for (const auto& [key, queue] : queues_) awaited.push_back({key.awaited, queue.latest});
  // Asking is part of the batch, so that a warning about it is out before another thread's drain() returns.
  run_batch(lock, [&] {
    for (const Use use : awaited) use.timeline->query_progress(use.number, options.effort);
    lock.lock();
    // A caller that may run no user code would only put the inbox back, and meanwhile hide it from a sync().
    Resource* due = take_due(options.user_code ? take_kept(std::exchange(inbox_, nullptr)) : nullptr);
    lock.unlock();
    std::size_t count = 0;
    for (const Resource* resource = due; resource != nullptr; resource = resource->next_) ++count;
    Retirement::resume(due, options);
    return count;
  });
}

void Reaper::run_batch(std::unique_lock<std::mutex>& lock, FunctionRef<std::size_t()> release) noexcept {
  outstanding_.fetch_add(1);
  const std::uint64_t ticket = next_ticket_++;
  batches_.insert(batches_.end(), ticket);
  lock.unlock();
  ++t_batches;
  const std::size_t count = 1 + release();
  --t_batches;

  if (phase() == Phase::forked) return;  // A finalizer has forked.
  lock.lock();
  batches_.erase(ticket);
  const std::size_t left = outstanding_.fetch_sub(count) - count;
  // The index keeps the records of what has been released, so it goes once those are most of it.
  const auto stale = holders_ && holders_->additions() >= 2 * left ? std::move(holders_) : nullptr;
  lock.unlock();
}

Uses Reaper::uses_of_parked_holders(const Resource& resource) {
  const std::lock_guard lock(mutex_);
  if (queues_.empty()) return {};
  if (!holders_) {
    holders_ = std::make_unique<ParkedHolders>();
    for (const auto& [key, queue] : queues_) {
      for (const Parked& parked : queue.heap) holders_->add(*parked.resource);
    }
  }
  return holders_->uses_of_holders(resource);
}

void Reaper::wait_for_other_threads() {
  // A finalizer that synchronizes would wait for its own batch.
  if (t_batches > 0 || phase() != Phase::running) return;
  std::unique_lock lock(mutex_);
  if (batches_.empty()) return;
  const std::uint64_t ticket = next_ticket_;
  lock.unlock();
  const auto done = [&] {
    const std::lock_guard again(mutex_);
    return batches_.empty() || *batches_.begin() >= ticket;
  };
  if (wait_until(done, kFinalizerLimit)) return;
  // The batches are forgotten, or each later synchronization would wait as long again.
  lock.lock();
  batches_.erase(batches_.begin(), batches_.lower_bound(ticket));
}

void Reaper::release_due() {
  if (outstanding_.load() == 0 || !may_release()) return;
  // Another thread's batch may park again what it judged before our caller's synchronization.
  wait_for_other_threads();
  // A thread that takes what is due from under us may hand some of it back, but it never does so twice.
  for (int round = 0; round < 2; ++round) {
    const std::uint64_t returns = returns_.load();
    reap({.effort = Effort::query});
    wait_for_other_threads();
    if (returns_.load() == returns) return;
  }
}

void Reaper::release_passed() noexcept {
  if (outstanding_.load(std::memory_order_relaxed) > 0) reap({.effort = Effort::poll, .user_code = false});
}

void Reaper::release_ordered_before(Timeline& order) noexcept {
  if (outstanding_.load(std::memory_order_relaxed) == 0) return;
  Resource* due = nullptr;
  std::size_t count = 0;
  std::unique_lock lock(mutex_);
  for (auto entry = queues_.lower_bound({&order, nullptr});
       entry != queues_.end() && entry->first.order == &order;) {
    std::deque<Parked>& heap = entry->second.heap;
    for (; !heap.empty() && order.is_ordered_after({entry->first.awaited, heap.front().number});
         heap.pop_back()) {
      std::pop_heap(heap.begin(), heap.end());
      heap.back().resource->next_ = std::exchange(due, heap.back().resource);
      ++count;
    }
    entry = heap.empty() ? queues_.erase(entry) : std::next(entry);
  }
  if (due == nullptr) return;
  run_batch(lock, [&] {
    Retirement::resume(due, {.user_code = false});
    return count;
  });
}

void Reaper::release_in_passing() noexcept {
  if (outstanding_.load(std::memory_order_relaxed) == 0) return;
  const auto start = Clock::now();
  if (start < next_in_passing_.load(std::memory_order_relaxed)) return;
  release_passed();
  // However many streams there are to poll, this takes at most a tenth of the caller's time.
  const auto end = Clock::now();
  next_in_passing_.store(end + 9 * (end - start), std::memory_order_relaxed);
}

bool Reaper::wait_for_any() {
  std::vector<Use> earliest;
  std::unique_lock lock(mutex_);
  earliest.reserve(queues_.size());
  for (const auto& [key, queue] : queues_) earliest.push_back({key.awaited, queue.heap.front().number});
  bool progressed = inbox_ != nullptr || batches_.size() > static_cast<std::size_t>(t_batches);
  lock.unlock();
  wait_until([&] {
    std::erase_if(earliest, [&](Use use) {
      const Progress progress = use.timeline->query_progress(use.number, Effort::query);
      progressed |= progress == Progress::ended;
      return progress != Progress::pending;
    });
    return progressed || earliest.empty();
  });
  release_due();
  return progressed;
}

std::vector<Use> Reaper::awaited_before(std::uint32_t epoch) {
  std::vector<Use> awaited;
  const std::lock_guard lock(mutex_);
  for (const auto& [key, queue] : queues_) {
    Timeline* const timeline = key.awaited;
    // Work from before a capture can be waited for, even though a number that is not yet issued cannot.
    std::uint64_t issued = 0;
    std::uint64_t later = 0;
    for (const Parked& parked : queue.heap) {
      if (static_cast<std::int32_t>(epoch - parked.resource->drain_epoch_) <= 0) continue;
      std::uint64_t& latest = parked.number <= timeline->issued() ? issued : later;
      latest = std::max(latest, parked.number);
    }
    for (const std::uint64_t number : {issued, later}) {
      if (number > 0) awaited.push_back({timeline, number});
    }
  }
  return awaited;
}

void Reaper::drain(FunctionRef<void()> empty_caches) {
  issue_all_held_work();
  if (HeldWork* held = HeldWork::get()) held->forget_graphs(/*may_block=*/false);
  if (const auto hook = before_drain.load()) hook();
  const std::uint32_t epoch = drain_epoch_.fetch_add(1) + 1;
  for (bool again = true; again && may_release();) {
    const std::uint64_t arrivals = old_arrivals_.load();
    again = false;
    for (const Use use : awaited_before(epoch)) again |= use.timeline->wait(use.number);
    release_due();
    if (const auto hook = finish_finalizers.load()) {
      const DrainEpochScope epoch_scope(epoch);
      hook();
    }
    empty_caches();
    // The background thread may be in the middle of emptying them too, and of caching the parents.
    wait_for_other_threads();
    empty_caches();
    again |= old_arrivals_.load() != arrivals;
  }
  reveal_bookkeeping();
}

}  // namespace tenure::detail
