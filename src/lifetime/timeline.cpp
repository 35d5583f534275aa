#include "lifetime/timeline.hpp"

#include <algorithm>

#include "base/wait.hpp"
#include "lifetime/retirement.hpp"

namespace tenure::detail {
namespace {

struct Timelines {
  std::mutex mutex;
  std::vector<Timeline*> all;
  std::vector<Timeline*> closed;
};

}  // namespace

Timeline& Timeline::open(ContextState& context, CUstream stream, Fencing fencing) {
  auto& timelines = immortal<Timelines>();
  std::unique_lock list_lock(timelines.mutex);
  if (timelines.closed.empty())
    timelines.closed.push_back(timelines.all.emplace_back(new Timeline(timelines.all.size() + 1)));
  Timeline& timeline = *timelines.closed.back();
  timelines.closed.pop_back();
  list_lock.unlock();
  if (timeline.context() != &context) timeline.evict_dropped_events();

  const GilRelease gil_release;
  const std::scoped_lock lock(timeline.submit_mutex_, timeline.mutex_);
  timeline.fencing_ = fencing;
  timeline.prompt_.store(fencing == Fencing::eager);
  timeline.exposed_.store(false);
  timeline.failing_.store(false);
  timeline.failures_ = 0;
  timeline.context_.store(&context);
  timeline.stream_.store(stream);
  // What a straggler marked as ended while there was no stream must not be counted again.
  timeline.submitted_.store(std::max(timeline.submitted(), timeline.completed_.load()));
  return timeline;
}

void Timeline::close() {
  std::deque<Fence> fences;
  ContextState& context = *context_.load();
  {
    const GilRelease gil_release;
    const std::scoped_lock lock(submit_mutex_, mutex_);
    stream_.store(nullptr);
    mark_completed(submitted());
    closed_at_.store(submitted());
    fences = take_fences();
  }
  propagate();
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
  for (Timeline* timeline : all()) pending.push_back({timeline, timeline->submitted(), false});
  const auto over = [](Use use) {
    return use.timeline->check(use.count, Effort::query) != Progress::pending;
  };
  return wait_until(
      [&] {
        while (!pending.empty() && over(pending.back())) pending.pop_back();
        return pending.empty();
      },
      limit);
}

Use Timeline::whole_stream() noexcept {
  const std::uint64_t first = closed_at_.load() + 1;
  catch_up(first);
  return {this, first, true};
}

void Timeline::fence_promptly() noexcept {
  if (!prompt_.exchange(true)) check(submitted(), Effort::fence);
}

bool Timeline::is_capturing() const {
  if (!is_watched()) return false;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult code = cu::StreamIsCapturing.attempt(stream(), &status);
  // Work on the legacy stream would break the capture of a blocking stream.
  if (code == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return true;
  cu::StreamIsCapturing.check(code);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

// Counts an empty operation, if `count` asks for one. Where the mutex is taken, either its owner is counting
// a real one, or the next check tries again.
void Timeline::catch_up(std::uint64_t count) noexcept {
  if (count <= submitted() || !submit_mutex_.try_lock()) return;
  submitted_.store(std::max(submitted(), count));
  submit_mutex_.unlock();
}

void Timeline::mark_completed(std::uint64_t count) noexcept {
  std::uint64_t known = completed_.load();
  while (known < count && !completed_.compare_exchange_weak(known, count)) {
  }
}

void Timeline::advance(std::uint64_t count) noexcept {
  failing_.store(false, std::memory_order_relaxed);
  mark_completed(count);
  propagate();
}

// What the ended work had waited for has ended too.
void Timeline::propagate() noexcept {
  if (!has_edges_.load()) return;
  SmallVector<Timeline*, 8> advanced;
  advanced.push_back(this);
  for (std::size_t next = 0; next < advanced.size(); ++next) {
    Timeline& timeline = *advanced[next];
    const std::lock_guard lock(timeline.edges_lock_);
    std::erase_if(timeline.edges_, [&](const Edge& edge) {
      if (!timeline.has_ended(edge.count)) return false;
      edge.source->mark_completed(edge.source_count);
      advanced.push_back(edge.source);
      return true;
    });
    timeline.has_edges_.store(!timeline.edges_.empty());
  }
}

void Timeline::follow(std::uint64_t count, Timeline& source, std::uint64_t source_count) {
  if (&source == this || source.has_ended(source_count)) return;
  const std::lock_guard lock(edges_lock_);
  std::erase_if(edges_, [](const Edge& edge) { return edge.source->has_ended(edge.source_count); });
  const auto known = std::ranges::find(edges_, &source, &Edge::source);
  if (known == edges_.end()) {
    edges_.push_back({count, &source, source_count});
  } else if (known->source_count < source_count) {
    *known = {count, &source, source_count};
  }
  has_edges_.store(true);
}

bool Timeline::follows(Use use) noexcept {
  if (use.timeline == this) return use.count <= submitted();
  if (!has_edges_.load()) return false;
  const std::lock_guard lock(edges_lock_);
  const auto edge = std::ranges::find(edges_, use.timeline, &Edge::source);
  return edge != edges_.end() && edge->source_count >= use.count;
}

void Timeline::evict_dropped_events() noexcept {
  if (!submit_mutex_.try_lock()) return;
  Resource* list = nullptr;
  while (Resource* event = events_.take(nullptr)) event->next_ = std::exchange(list, event);
  submit_mutex_.unlock();
  Retirement::evict(list, false);
}

bool Timeline::outside_capture(FunctionRef<void()> action) {
  const std::lock_guard lock(mutex_);
  if (is_capturing()) return false;
  action();
  add_chores();
  return true;
}

void Timeline::fence_before_capture() {
  if (!has_ended(submitted()) && !is_capturing()) record_fence(submitted());
}

void Timeline::begin_capture(Capture& capture, FunctionRef<void()> begin) {
  const std::scoped_lock lock(submit_mutex_, mutex_);
  fence_before_capture();
  // Set first, for whoever records an event without these locks, and looks afterwards.
  Capture* const before = capture_.exchange(&capture);
  try {
    begin();
  } catch (...) {
    capture_.store(before);
    throw;
  }
}

void Timeline::join_capture(FunctionRef<void()> join) {
  const std::scoped_lock lock(submit_mutex_, mutex_);
  fence_before_capture();
  if (capture_.load() == nullptr) expose();
  join();
}

void Timeline::end_capture(const Capture& capture, FunctionRef<void()> end) {
  const std::scoped_lock lock(submit_mutex_, mutex_);
  const auto forget = [&] {
    if (capture_.load() == &capture) capture_.store(nullptr);
  };
  try {
    end();
  } catch (...) {
    expose();  // Only the driver knows now whether the capture goes on.
    forget();
    throw;
  }
  forget();
}

}  // namespace tenure::detail
