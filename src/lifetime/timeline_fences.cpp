// How a timeline finds out from the driver what has ended.
#include <algorithm>

#include "base/wait.hpp"
#include "base/warning.hpp"
#include "driver/fault.hpp"
#include "lifetime/held_work.hpp"
#include "lifetime/timeline.hpp"

namespace tenure::detail {
namespace {

// Past this many pending fences on a stream, the last one is moved forward instead of another being added.
constexpr std::size_t kMaxFences = 64;
// The limit for all streams together, since each event costs the driver some 400 bytes.
constexpr std::size_t kMaxFencesInAll = 256;
// A stream always gets two fences, of which one stays put and so is sure to pass.
constexpr std::size_t kMinFences = 2;
// After this many failures in a row, nobody goes on waiting for an answer.
constexpr unsigned kMaxFailures = 64;

constinit std::atomic<std::size_t> g_fences{0};

template <class Function, class Object>
bool is_done(Function& query, Object object) {
  const CUresult code = query.attempt(object);
  if (code == CUDA_ERROR_NOT_READY) return false;
  query.check(code);
  return true;
}

}  // namespace

Timeline::Progress Timeline::query_progress(std::uint64_t number, Effort effort, bool presumed) noexcept {
  if (has_ended(number)) return Progress::ended;
  if (real_ != nullptr) return query_real_timeline(number, effort);
  if (effort == Effort::query && number > issued() && has_held_work()) HeldWork::get()->try_issue(*this);
  const CleanupScope cleanup;
  const GilRelease gil_release;
  std::unique_lock lock(mutex_);
  ContextState& context = *context_.load();
  Progress progress = Progress::ended;
  std::exception_ptr failure;
  try {
    if (stream_ != nullptr && context.alive()) {
      const DriverScope scope(&context);
      progress = ask_driver(number, effort, presumed);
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
    number_empty_operation(number);
    raise_ended(number);
  }
  failures_ = failure ? std::min(failures_ + 1, kMaxFailures) : 0;
  if (failure) progress = failures_ == kMaxFailures ? Progress::unknown : Progress::pending;
  lock.unlock();
  end_awaited_work();
  if (failure && !failing_.exchange(true)) warn("asking whether work on a stream has ended", failure);
  return progress;
}

Timeline::Progress Timeline::ask_driver(std::uint64_t number, Effort effort, bool presumed) {
  // Where fences have failed, the stream is all that is left to ask. The two take turns, since the stream may
  // be what fails, and may never fall idle.
  const bool fenceless = failures_ % 2 == 1 && fencing_ == Fencing::late;
  if (effort != Effort::fence && !fenceless) poll_fences();
  if (has_ended(number)) return Progress::ended;
  const bool fenced = !fenceless && !fences_.empty() && fences_.back().number >= number;
  if (fenced || fencing_ == Fencing::eager) return Progress::pending;
  if (is_capturing()) return Progress::capturing;

  number_empty_operation(number);
  const std::uint64_t covered = issued();
  if (covered < number) {
    // The driver does not have the work yet. A stream that batches may always be holding its latest, so a
    // poll fences the work before that, for which others may be parked.
    const bool is_covered = has_ended(covered) || (!fences_.empty() && fences_.back().number >= covered);
    if (effort == Effort::fence || !has_held_work() || is_covered) return Progress::pending;
  }
  // A late fence on the legacy stream would order the blocking streams, which a mere guess must not do.
  const bool may_fence = !fenceless && !(presumed && fences_each_operation_.load());
  if ((effort == Effort::query || !may_fence) && is_done(cu::StreamQuery, stream_.load())) {
    raise_ended(covered);
    return covered < number ? Progress::pending : Progress::ended;
  }
  // Nobody polls at exit, and a stream that is stuck with a full queue would not take the fence.
  if (!may_fence || phase() != Phase::running) return Progress::pending;
  record_fence();
  if (!is_capturing()) return Progress::pending;
  // Another library began a capture just then, which may have swallowed the fence. A query of that event
  // would break the capture.
  CUevent event = fences_.back().event;
  fences_.pop_back();
  --g_fences;
  cu::EventDestroy(event);
  return Progress::capturing;
}

void Timeline::poll_fences() {
  while (!fences_.empty()) {
    const Fence fence = fences_.front();
    if (!has_ended(fence.number) && !is_done(cu::EventQuery, fence.event)) return;
    raise_ended(fence.number);
    fences_.pop_front();
    --g_fences;
    context()->return_event(fence.event);
  }
}

void Timeline::record_fence() {
  const auto full = [&] { return fences_.size() >= (g_fences < kMaxFencesInAll ? kMaxFences : kMinFences); };
  if (!fences_.empty() && (full() || has_ended(fences_.front().number))) poll_fences();
  const std::uint64_t number = issued();
  if (full()) {
    cu::EventRecord(fences_.back().event, stream_);
    fences_.back().number = number;
    return;
  }
  CUevent event = context()->take_event();
  if (const CUresult code = cu::EventRecord.attempt(event, stream_); code != CUDA_SUCCESS) {
    (void)context()->offer_event(event);
    cu::EventRecord.check(code);
  }
  fences_.push_back({number, event});
  ++g_fences;
}

std::deque<Timeline::Fence> Timeline::take_fences() {
  g_fences -= fences_.size();
  return std::exchange(fences_, {});
}

void Timeline::fence_each_operation() noexcept {
  if (!fences_each_operation_.exchange(true)) query_progress(issued(), Effort::fence);
}

[[gnu::noinline]] std::exception_ptr Timeline::fence_eagerly() noexcept {
  const CleanupScope cleanup;
  try {
    const DriverScope scope(context());
    const std::lock_guard lock(mutex_);
    record_fence();
    return nullptr;
  } catch (...) {
    // There will be no other chance to find out when this work ends.
    const CUresult code = cu::StreamSynchronize.attempt(stream_);
    raise_ended(issued());
    return is_fault(code) ? nullptr : std::current_exception();
  }
}

bool Timeline::wait(std::uint64_t number) {
  Progress progress = Progress::pending;
  wait_until([&] { return (progress = query_progress(number, Effort::query)) != Progress::pending; });
  return progress == Progress::ended;
}

bool Timeline::synchronize_if_idle(Use use) {
  const CleanupScope cleanup;
  const GilRelease gil_release;
  const std::unique_lock no_new_work(submission_mutex, std::try_to_lock);
  if (!no_new_work.owns_lock() || issued() < numbered()) return has_ended(use);
  const std::lock_guard lock(mutex_);
  if (has_ended(use) || stream_ == nullptr || !context()->alive()) return true;
  if (fencing_ == Fencing::eager) return false;  // The stream may be gone.
  const DriverScope scope(context());
  if (is_capturing() || !is_done(cu::StreamQuery, stream_.load())) return false;
  cu::StreamSynchronize(stream_);
  mark_ended(issued());
  return true;
}

Timeline::Progress Timeline::make_stream_wait(CUstream waiter, std::uint64_t number) {
  const std::lock_guard lock(mutex_);
  if (stream_ == nullptr || !context()->alive()) return Progress::ended;
  {
    const DriverScope scope(context());
    if (const Progress progress = ask_driver(number, Effort::query); progress != Progress::pending)
      return progress;
    // ask_driver() records no fence after a failure, at exit, or while another thread is submitting. That
    // thread's operation is in no order with this call, so a fence behind the work before it will do.
    const bool fenced = !fences_.empty() && fences_.back().number >= number;
    if (!fenced && fencing_ == Fencing::late) record_fence();
  }
  if (fences_.empty()) return Progress::pending;
  const auto fence = std::ranges::lower_bound(fences_.begin(), fences_.end() - 1, number, {}, &Fence::number);
  cu::StreamWaitEvent(waiter, fence->event, CU_EVENT_WAIT_DEFAULT);
  return Progress::pending;
}

bool Timeline::is_capturing() const {
  if (!may_be_capturing()) return false;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult code = cu::StreamIsCapturing.attempt(stream_, &status);
  // Work on the legacy stream would break the capture of a blocking stream.
  if (code == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return true;
  cu::StreamIsCapturing.check(code);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void Timeline::change_capture(FunctionRef<void()> change) {
  const std::lock_guard lock(mutex_);
  if (!has_ended(issued()) && !is_capturing()) record_fence();
  entered_capture_.store(true);
  change();
}

}  // namespace tenure::detail
