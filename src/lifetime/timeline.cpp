// A timeline's counters. For its calls to the driver, see timeline_fences.cpp.
#include "lifetime/timeline.hpp"

#include <algorithm>

#include "base/wait.hpp"
#include "lifetime/held_work.hpp"

namespace tenure::detail {
namespace {

struct Timelines {
  std::mutex mutex;
  std::vector<Timeline*> all;
  std::vector<Timeline*> closed;
};

}  // namespace

constinit std::atomic<HeldWork*> HeldWork::instance{nullptr};

Timeline& Timeline::open(ContextState& context, CUstream stream, Fencing fencing) {
  auto& timelines = immortal<Timelines>();
  std::unique_lock list_lock(timelines.mutex);
  if (timelines.closed.empty())
    timelines.closed.push_back(timelines.all.emplace_back(new Timeline(timelines.all.size())));
  Timeline& timeline = *timelines.closed.back();
  timelines.closed.pop_back();
  list_lock.unlock();

  const GilRelease gil_release;
  const std::lock_guard submissions(timeline.submission_mutex);
  const std::lock_guard lock(timeline.mutex_);
  timeline.fencing_ = fencing;
  timeline.fences_each_operation_.store(fencing == Fencing::eager);
  timeline.exposed_.store(false);
  timeline.presumption_.store(fencing == Fencing::late ? Presumption::all : Presumption::none);
  timeline.entered_capture_.store(false);
  timeline.failing_.store(false);
  timeline.failures_ = 0;
  timeline.context_.store(&context);
  timeline.stream_.store(stream);
  // A number that was marked as ended while there was no stream must not be given to new work.
  timeline.numbered_.store(std::max(timeline.numbered(), timeline.ended_.load()));
  timeline.issued_.store(timeline.numbered());
  return timeline;
}

void Timeline::close() {
  std::deque<Fence> fences;
  ContextState& context = *context_.load();
  {
    const GilRelease gil_release;
    const std::lock_guard submissions(submission_mutex);
    const std::lock_guard lock(mutex_);
    stream_.store(nullptr);
    raise_ended(numbered());
    closed_at_.store(numbered());
    fences = take_fences();
  }
  end_awaited_work();
  {
    auto& timelines = immortal<Timelines>();
    const std::lock_guard lock(timelines.mutex);
    timelines.closed.push_back(this);
  }
  if (context.known_lost()) return;
  for (const Fence& fence : fences) context.return_event(fence.event);
}

std::vector<Timeline*> Timeline::all() {
  auto& timelines = immortal<Timelines>();
  const std::lock_guard lock(timelines.mutex);
  return timelines.all;
}

bool Timeline::wait_for_all(Clock::duration limit) {
  std::vector<Use> pending;
  for (Timeline* timeline : all())
    pending.push_back({timeline, std::max(timeline->issued(), timeline->placed_.load())});
  const auto is_over = [](Use use) {
    return use.timeline->query_progress(use.number, Effort::query) != Progress::pending;
  };
  return wait_until(
      [&] {
        while (!pending.empty() && is_over(pending.back())) pending.pop_back();
        return pending.empty();
      },
      limit);
}

std::uint64_t Timeline::take_number() noexcept {
  const std::uint64_t number = numbered() + 1;
  numbered_.store(number, std::memory_order_release);
  return number;
}

std::exception_ptr Timeline::mark_issued() noexcept {
  issued_.store(numbered(), std::memory_order_release);
  placed_.store(numbered(), std::memory_order_release);
  return fences_each_operation_.load(std::memory_order_relaxed) ? fence_eagerly() : nullptr;
}

void Timeline::mark_held(std::uint64_t issued) noexcept {
  issued_.store(issued, std::memory_order_release);
  placed_.store(numbered(), std::memory_order_release);
}

// Does nothing if `number` is taken. If another thread is submitting, the next query tries again.
void Timeline::number_empty_operation(std::uint64_t number) noexcept {
  if (number <= numbered()) return;
  const std::unique_lock submissions(submission_mutex, std::try_to_lock);
  if (!submissions.owns_lock() || number <= numbered()) return;
  const bool all_issued = issued() == numbered();
  numbered_.store(number);
  (all_issued ? issued_ : placed_).store(number);
}

Use Timeline::cover_queued_work() noexcept {
  const Use use = everything_queued();
  number_empty_operation(use.number);
  return use;
}

Use Timeline::until_idle() noexcept {
  const std::uint64_t first = closed_at_.load() + 1;
  number_empty_operation(first);
  return {this, first, Reach::until_idle};
}

void Timeline::raise_ended(std::uint64_t number) noexcept {
  std::uint64_t known = ended_.load();
  while (known < number && !ended_.compare_exchange_weak(known, number)) {
  }
}

void Timeline::mark_ended(std::uint64_t number) noexcept {
  failing_.store(false, std::memory_order_relaxed);
  raise_ended(number);
  end_awaited_work();
}

// The work on other streams that the ended work had waited for has ended too.
void Timeline::end_awaited_work() noexcept {
  if (!has_waits_.load()) return;
  SmallVector<Timeline*, 8> advanced;
  advanced.push_back(this);
  for (std::size_t next = 0; next < advanced.size(); ++next) {
    Timeline& timeline = *advanced[next];
    const std::lock_guard lock(timeline.waits_mutex_);
    std::erase_if(timeline.waits_, [&](const Wait& wait) {
      if (!timeline.has_ended(wait.number)) return false;
      wait.source.timeline->raise_ended(wait.source.number);
      advanced.push_back(wait.source.timeline);
      return true;
    });
    timeline.has_waits_.store(!timeline.waits_.empty());
  }
}

void Timeline::note_wait(std::uint64_t number, Use source) {
  if (source.timeline == this || source.timeline->has_ended(source)) return;
  // All the work of a context that faults counts as ended, which says nothing about another context's.
  if (source.timeline->context() != context()) return;
  const std::lock_guard lock(waits_mutex_);
  std::erase_if(waits_, [](const Wait& wait) { return wait.source.timeline->has_ended(wait.source); });
  const auto known =
      std::ranges::find_if(waits_, [&](const Wait& wait) { return wait.source.timeline == source.timeline; });
  if (known == waits_.end()) {
    waits_.push_back({number, source});
  } else if (known->source.number < source.number) {
    *known = {number, source};
  }
  has_waits_.store(true);
}

bool Timeline::is_ordered_after(Use use) noexcept {
  if (use.timeline == this) return use.number <= std::max(issued(), placed_.load());
  if (!has_waits_.load()) return false;
  const std::lock_guard lock(waits_mutex_);
  return std::ranges::any_of(waits_, [&](const Wait& wait) {
    return wait.source.timeline == use.timeline && wait.source.number >= use.number;
  });
}

}  // namespace tenure::detail
