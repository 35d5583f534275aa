// How a timeline learns from the driver what has ended.
#include <algorithm>

#include "base/wait.hpp"
#include "base/warning.hpp"
#include "driver/fault.hpp"
#include "lifetime/timeline.hpp"

namespace tenure::detail {
namespace {

// Past this many pending fences, the last one is moved forward instead of another being added.
constexpr std::size_t kMaxFences = 64;
// The same for all streams together, since each event costs the driver some 400 bytes. A stream still gets
// two, of which one stays put and so is sure to pass.
constexpr std::size_t kMaxFencesInAll = 256;
constexpr std::size_t kMinFences = 2;
constinit std::atomic<std::size_t> g_fences{0};
// After this many failures in a row, nobody goes on waiting for an answer.
constexpr unsigned kMaxFailures = 64;

bool is_done(DriverFunction& function, CUresult code) {
  if (code == CUDA_ERROR_NOT_READY) return false;
  function.check(code);
  return true;
}

// Marks the errors thrown inside as cleanup's, which the user has not seen.
struct Unraised {
  Unraised() { ++t_thread.cleanup_depth; }
  Unraised(const Unraised&) = delete;
  Unraised& operator=(const Unraised&) = delete;
  ~Unraised() { --t_thread.cleanup_depth; }
};

}  // namespace

Timeline::Progress Timeline::check(std::uint64_t count, Effort effort) noexcept {
  if (has_ended(count)) return Progress::ended;
  const Unraised unraised;
  const GilRelease gil_release;
  std::unique_lock lock(mutex_);
  ContextState& context = *context_.load();
  Progress progress = Progress::ended;
  std::exception_ptr failure;
  try {
    if (stream() != nullptr && context.alive()) {
      const DriverScope scope(&context);
      progress = learn(count, effort);
      if (progress == Progress::ended) failing_.store(false);
    }
  } catch (const CudaError& error) {
    const auto code = static_cast<CUresult>(error.code());
    if (context.is_faulted_with(code)) {
      note_unraised(code);
    } else if (!context.known_lost() && may_release()) {
      failure = std::current_exception();
    }
  } catch (...) {
    failure = std::current_exception();
  }
  if (!failure && progress == Progress::ended) {
    catch_up(count);
    mark_completed(count);
  }
  failures_ = failure ? std::min(failures_ + 1, kMaxFailures) : 0;
  if (failure) progress = failures_ == kMaxFailures ? Progress::unknown : Progress::pending;
  lock.unlock();
  propagate();
  if (!failure) return progress;
  if (!failing_.exchange(true)) warn("asking whether work on a stream has ended", failure);
  return progress;
}

Timeline::Progress Timeline::learn(std::uint64_t count, Effort effort) {
  // Where fences have failed, the stream is all that is left to ask. They take turns, since the stream may be
  // what fails, and may never fall idle.
  const bool fenceless = failures_ % 2 == 1 && fencing_ == Fencing::late;
  if (effort != Effort::fence && !fenceless) poll_fences();
  if (has_ended(count)) return Progress::ended;
  const bool fenced = !fenceless && !fences_.empty() && fences_.back().count >= count;
  if (fenced || fencing_ == Fencing::eager) return Progress::pending;
  if (is_capturing()) return Progress::capturing;

  catch_up(count);
  const std::uint64_t covered = submitted();
  if (covered < count) return Progress::pending;  // Another thread is still submitting it.
  if ((effort == Effort::query || fenceless) && is_done(cu::StreamQuery, cu::StreamQuery.attempt(stream()))) {
    mark_completed(covered);
    return Progress::ended;
  }
  // Nobody polls at exit, and a stream that is stuck with a full queue would not take the fence.
  if (fenceless || phase() != Phase::running) return Progress::pending;
  record_fence(covered);
  if (is_capturing()) {
    // Another library began a capture just then, which may have swallowed the fence. Asking it would break
    // that.
    CUevent event = fences_.back().event;
    fences_.pop_back();
    --g_fences;
    cu::EventDestroy(event);
    return Progress::capturing;
  }
  return Progress::pending;
}

void Timeline::poll_fences() {
  while (!fences_.empty()) {
    const Fence fence = fences_.front();
    if (!has_ended(fence.count) && !is_done(cu::EventQuery, cu::EventQuery.attempt(fence.event))) return;
    mark_completed(fence.count);
    fences_.pop_front();
    --g_fences;
    context()->return_event(fence.event);
  }
}

void Timeline::record_fence(std::uint64_t count) {
  const auto full = [&] { return fences_.size() >= (g_fences < kMaxFencesInAll ? kMaxFences : kMinFences); };
  if (!fences_.empty() && (full() || has_ended(fences_.front().count))) poll_fences();
  if (full()) {
    cu::EventRecord(fences_.back().event, stream());
    fences_.back().count = count;
    return;
  }
  CUevent event = context()->take_event();
  if (const CUresult code = cu::EventRecord.attempt(event, stream()); code != CUDA_SUCCESS) {
    (void)context()->offer_event(event);
    cu::EventRecord.check(code);
  }
  fences_.push_back({count, event});
  ++g_fences;
}

std::exception_ptr Timeline::fence_eagerly() noexcept {
  const Unraised unraised;
  try {
    const DriverScope scope(context());
    const std::lock_guard lock(mutex_);
    record_fence(submitted());
    return nullptr;
  } catch (...) {
    // There will be no other chance to learn when this work ends.
    const CUresult code = cu::StreamSynchronize.attempt(stream());
    mark_completed(submitted());
    return is_fault(code) ? nullptr : std::current_exception();
  }
}

bool Timeline::wait(std::uint64_t count) {
  Progress progress = Progress::pending;
  wait_until([&] { return (progress = check(count, Effort::query)) != Progress::pending; });
  return progress == Progress::ended;
}

bool Timeline::synchronize_if_idle(Use use) {
  const Unraised unraised;
  const GilRelease gil_release;
  const std::unique_lock no_new_work(submit_mutex_, std::try_to_lock);
  if (!no_new_work.owns_lock()) return has_ended(use);
  const std::lock_guard lock(mutex_);
  if (has_ended(use) || stream() == nullptr || !context()->alive()) return true;
  const DriverScope scope(context());
  if (is_capturing() || !is_done(cu::StreamQuery, cu::StreamQuery.attempt(stream()))) return false;
  cu::StreamSynchronize(stream());
  advance(submitted());
  return true;
}

Timeline::Progress Timeline::hold_back(CUstream waiter, std::uint64_t count) {
  const std::lock_guard lock(mutex_);
  if (stream() == nullptr || !context()->alive()) return Progress::ended;
  {
    const DriverScope scope(context());
    if (const Progress progress = learn(count, Effort::query); progress != Progress::pending) return progress;
    // After a failure and at exit, learning records none.
    const bool fenced = !fences_.empty() && fences_.back().count >= count;
    if (!fenced && fencing_ == Fencing::late && submitted() >= count) record_fence(submitted());
  }
  // There is none for an operation that another thread is still submitting, which is in no order with us.
  const auto fence = std::ranges::lower_bound(fences_, count, {}, &Fence::count);
  if (fence != fences_.end()) cu::StreamWaitEvent(waiter, fence->event, CU_EVENT_WAIT_DEFAULT);
  return Progress::pending;
}

std::deque<Timeline::Fence> Timeline::take_fences() {
  g_fences -= fences_.size();
  return std::exchange(fences_, {});
}

}  // namespace tenure::detail
