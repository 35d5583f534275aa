#include "lifetime/reaper.hpp"

#include <pthread.h>

#include <algorithm>
#include <memory>

#include "base/signals.hpp"
#include "lifetime/cache.hpp"

namespace tenure::detail {
namespace {

using namespace std::chrono_literals;
using Effort = Timeline::Effort;
using Progress = Timeline::Progress;

constexpr auto kPollPeriod = 2ms;
constexpr auto kJoinLimit = 1s;
// A finalizer on another thread may want a lock that the waiting thread's caller holds. That must not be a
// deadlock.
constexpr auto kFinalizerLimit = 5s;

// Set while a drain runs the finalizers that were left to its thread: it answers for what those drop.
constinit thread_local const std::uint32_t* t_drain_era = nullptr;

class Answerable {
 public:
  explicit Answerable(const std::uint32_t& era) : outer_(std::exchange(t_drain_era, &era)) {}
  Answerable(const Answerable&) = delete;
  Answerable& operator=(const Answerable&) = delete;
  ~Answerable() { t_drain_era = outer_; }

 private:
  const std::uint32_t* outer_;
};

}  // namespace

// Not inline, or an extension with hidden symbols would set a copy of its own.
constinit std::atomic<void (*)()> Reaper::finish_finalizers{nullptr};

// A child that was forked before the driver was loaded goes on releasing, and needs a thread of its own.
Reaper::Reaper() {
  pthread_atfork([] { get().mutex_.lock(); }, [] { get().mutex_.unlock(); },
                 [] {
                   Reaper& reaper = get();
                   // Destroying either would wait for the parent's thread.
                   std::construct_at(&reaper.thread_);
                   std::construct_at(&reaper.wake_);
                   reaper.asleep_ = false;
                   reaper.batches_.clear();
                   reaper.mutex_.unlock();
                 });
}

void Reaper::admit(Resource& resource) noexcept {
  if (t_drain_era != nullptr) resource.era_ = *t_drain_era - 1;
  outstanding_.fetch_add(1);
  parked_bytes_.fetch_add(resource.bytes(), std::memory_order_relaxed);
  if (resource.era_ != era()) old_arrivals_.fetch_add(1);
  if (t_thread.batch_depth > 0) returns_.fetch_add(1);
  if (asleep_) wake_.notify_all();
  if (thread_.joinable() || phase() != Phase::running) return;

  const SignalsBlocked inherited;
  try {
    thread_ = std::thread([this] { run_in_background(); });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the next arrival tries again.
  }
}

void Reaper::park(Resource& resource, Use until) noexcept {
  const std::lock_guard lock(mutex_);
  Queue& queue = queues_[until.timeline];
  queue.heap.push_back({until.count, &resource});
  std::push_heap(queue.heap.begin(), queue.heap.end());
  queue.latest = std::max<std::uint64_t>(queue.latest, until.count);
  admit(resource);
}

void Reaper::defer(Resource& resource) noexcept {
  const std::lock_guard lock(mutex_);
  resource.next_ = std::exchange(inbox_, &resource);
  admit(resource);
}

void Reaper::drop_later(Hold<Resource> hold) noexcept {
  const InHostCallback as_if;
  hold = {};
}

void Reaper::run_in_background() {
  pthread_setname_np(pthread_self(), "tenure-reaper");
  const auto stopping = [] { return phase() != Phase::running; };
  std::unique_lock lock(mutex_);
  while (!stopping()) {
    if (queues_.empty() && inbox_ == nullptr) {
      asleep_ = true;
      wake_.wait(lock);
      asleep_ = false;
      continue;
    }
    // Sleeping first leaves short work to the sync() that is probably on its way.
    if (wake_.wait_for(lock, kPollPeriod, stopping)) break;
    lock.unlock();
    reap({.effort = Effort::poll});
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

Resource* Reaper::take_due(Resource* list, std::size_t& count) noexcept {
  const auto take = [&](Resource* resource) { resource->next_ = std::exchange(list, resource); };
  for (auto entry = queues_.begin(); entry != queues_.end();) {
    auto& [timeline, queue] = *entry;
    if (timeline->has_ended(queue.latest)) {
      for (const Parked& parked : queue.heap) take(parked.resource);
      queue.heap.clear();
    }
    for (; !queue.heap.empty() && timeline->has_ended(queue.heap.front().count); queue.heap.pop_back()) {
      std::pop_heap(queue.heap.begin(), queue.heap.end());
      take(queue.heap.back().resource);
    }
    entry = queue.heap.empty() ? queues_.erase(entry) : std::next(entry);
  }
  for (const Resource* resource = list; resource != nullptr; resource = resource->next_, ++count) {
    parked_bytes_.fetch_sub(resource->bytes(), std::memory_order_relaxed);
  }
  return list;
}

void Reaper::reap(Retirement::Policy policy) noexcept {
  SmallVector<Use, 8> awaited;
  std::unique_lock lock(mutex_);
  for (const auto& [timeline, queue] : queues_) awaited.push_back({timeline, queue.latest, false});
  // Asking is part of the batch, so that a warning about it is out before another thread's drain() returns.
  std::size_t count = 1;
  outstanding_.fetch_add(count);
  const std::uint64_t ticket = next_ticket_++;
  batches_.insert(batches_.end(), ticket);
  lock.unlock();
  ++t_thread.batch_depth;
  for (const Use use : awaited) use.timeline->check(use.count, policy.effort);

  lock.lock();
  // Whoever may run no user code would only put it back, and meanwhile hide it from a sync().
  Resource* due = take_due(policy.user_code ? std::exchange(inbox_, nullptr) : nullptr, count);
  lock.unlock();
  Retirement::resume(due, policy);
  --t_thread.batch_depth;

  if (phase() == Phase::forked) return;  // A finalizer has forked.
  lock.lock();
  batches_.erase(ticket);
  outstanding_.fetch_sub(count);
}

void Reaper::wait_for_other_threads() {
  // A finalizer that synchronizes would wait for its own batch.
  if (t_thread.batch_depth > 0 || phase() != Phase::running) return;
  std::unique_lock lock(mutex_);
  if (batches_.empty()) return;
  const std::uint64_t ticket = next_ticket_;
  lock.unlock();
  const auto done = [&] {
    const std::lock_guard again(mutex_);
    return batches_.empty() || *batches_.begin() >= ticket;
  };
  if (wait_until(done, kFinalizerLimit)) return;
  // Or each later synchronization would wait as long again.
  lock.lock();
  batches_.erase(batches_.begin(), batches_.lower_bound(ticket));
}

void Reaper::settle() {
  if (outstanding_.load() == 0 || !may_release()) return;
  // Another thread's batch may park again what it judged before our caller's synchronization.
  wait_for_other_threads();
  // One that takes what is due from under us may hand some of it back, but nobody does so twice.
  for (int round = 0; round < 2; ++round) {
    const std::uint64_t returns = returns_.load();
    reap({.effort = Effort::query});
    wait_for_other_threads();
    if (returns_.load() == returns) return;
  }
}

void Reaper::reap_in_passing() noexcept {
  if (outstanding_.load(std::memory_order_relaxed) == 0) return;
  const auto start = Clock::now();
  if (start < next_passing_reap_.load(std::memory_order_relaxed)) return;
  reap({.effort = Effort::poll, .user_code = false});
  // However many streams there are to poll, this takes at most a tenth of the caller's time.
  const auto end = Clock::now();
  next_passing_reap_.store(end + 9 * (end - start), std::memory_order_relaxed);
}

bool Reaper::wait_for_any() {
  std::vector<Use> earliest;
  std::unique_lock lock(mutex_);
  earliest.reserve(queues_.size());
  for (const auto& [timeline, queue] : queues_)
    earliest.push_back({timeline, queue.heap.front().count, false});
  bool progressed = inbox_ != nullptr || batches_.size() > static_cast<std::size_t>(t_thread.batch_depth);
  lock.unlock();
  wait_until([&] {
    std::erase_if(earliest, [&](Use use) {
      const Progress progress = use.timeline->check(use.count, Effort::query);
      progressed |= progress == Progress::ended;
      return progress != Progress::pending;
    });
    return progressed || earliest.empty();
  });
  settle();
  return progressed;
}

std::vector<Use> Reaper::awaited_before(std::uint32_t era) {
  std::vector<Use> awaited;
  const std::lock_guard lock(mutex_);
  for (const auto& [timeline, queue] : queues_) {
    // Work from before a capture can be waited for even though the latest count cannot.
    std::uint64_t submitted = 0;
    std::uint64_t later = 0;
    for (const Parked& parked : queue.heap) {
      if (static_cast<std::int32_t>(era - parked.resource->era_) <= 0) continue;
      std::uint64_t& latest = parked.count <= timeline->submitted() ? submitted : later;
      latest = std::max(latest, parked.count);
    }
    for (const std::uint64_t count : {submitted, later}) {
      if (count > 0) awaited.push_back({timeline, count, false});
    }
  }
  return awaited;
}

void Reaper::drain() {
  if (const auto hook = before_drain.load()) hook();
  const std::uint32_t era = era_.fetch_add(1) + 1;
  for (bool again = true; again && may_release();) {
    const std::uint64_t arrivals = old_arrivals_.load();
    again = false;
    for (const Use use : awaited_before(era)) again |= use.timeline->wait(use.count);
    settle();
    if (const auto hook = finish_finalizers.load()) {
      const Answerable answerable(era);
      hook();
    }
    Cache::evict_everywhere([](const Resource&) { return true; });
    if (!Cache::stalling().empty()) {
      // The driver would wait for the same work, but deaf to Ctrl-C, and blocking every other thread's
      // launches.
      Timeline::wait_for_all(Clock::duration::max());
      Cache::stalling().evict();
      // Their parents may have gone to a cache in turn.
      Cache::evict_everywhere([](const Resource&) { return true; });
    }
    again |= old_arrivals_.load() != arrivals;
  }
}

}  // namespace tenure::detail
