#include "stream/queue.hpp"

#include <optional>

#include "base/wait.hpp"
#include "base/warning.hpp"
#include "lifetime/access.hpp"
#include "lifetime/context_owner.hpp"
#include "stream/batch.hpp"

namespace tenure::detail {
namespace {

using Captured = OperationRules::Captured;
using Outcome = Receipt::Outcome;

// An ordinary call has the submission mutex for microseconds. One that has it this long is held up.
constexpr auto kLongestTurn = std::chrono::milliseconds(2);

}  // namespace

// The holds that a captured operation takes. Those that the graph does not take over are dropped once the
// queue is unlocked.
class StreamQueue::CaptureHolds {
 public:
  CaptureHolds() noexcept {}
  CaptureHolds(const CaptureHolds&) = delete;
  CaptureHolds& operator=(const CaptureHolds&) = delete;
  ~CaptureHolds() {
    for (Resource* resource : uses) {
      if (resource != nullptr) resource->drop_hold();
    }
  }

  Hold<Resource> capture;
  SmallVector<Resource*, 16> uses;
};

StreamQueue::StreamQueue(Resource& stream, CUstream handle, Timeline::Fencing fencing)
    : timeline(Timeline::open(*stream.context(), handle, fencing)),
      stream_(stream),
      context_(*stream.context()),
      context_owner_(owning_resource(context_)),
      handle_(handle) {}

StreamQueue::~StreamQueue() = default;

void StreamQueue::close() {
  {
    const GilRelease gil_release;
    DeferredWarning warning;
    const std::lock_guard lock(timeline.submission_mutex);
    if (batch_) {
      batch_->forget_graphs();
      batch_->report_to(warning);
    }
    batch_.reset();
  }
  timeline.close();
}

[[gnu::hot]] Receipt StreamQueue::submit(const Operation& operation) {
  require_cuda_usable();
  const OperationRules& rules = operation.rules();
  const GilRelease gil_release;
  if (const auto* wait = std::get_if<op::WaitForWork>(&operation.what);
      wait && wait->work.timeline->has_held_work())
    HeldWork::get()->issue(*wait->work.timeline);
  // These three have their effect once the queue is unlocked.
  DeferredWarning fence_warning("recording the event that follows each operation on this stream");
  DeferredWarning batch_warning;
  CaptureHolds holds;
  std::optional<DriverScope> scope;
  if (needs_driver_scope(rules)) {
    scope.emplace(&context_);
  } else if (!(timeline.is_exposed() ? context_.alive() : context_.recently_alive())) [[unlikely]] {
    context_.throw_lost();
  }

  std::unique_lock lock =
      rules.may_block ? std::unique_lock(timeline.submission_mutex) : lock_unless_held_up();
  if (!lock.owns_lock()) return {Outcome::declined};

  if (is_capturing()) {
    const bool taken = rules.captured != Captured::never && try_capture(operation, holds);
    return {taken ? Outcome::captured : Outcome::declined};
  }
  if (operation.only_in != nullptr) return {Outcome::declined};
  if (!batch_) [[likely]]
    return submit_uncaptured(operation, false, fence_warning);

  const auto verdict = batch_->admit(operation);
  const bool hold = verdict == BatchAdmission::Verdict::hold;
  if (!hold && !rules.may_overtake) batch_->issue_all();
  try {
    const Receipt receipt = submit_uncaptured(operation, hold, fence_warning);
    if (verdict == BatchAdmission::Verdict::first_of_kind)
      batch_->note_accepted(std::get<op::Launch>(operation.what));
    batch_->report_to(batch_warning);
    return receipt;
  } catch (...) {
    batch_->report_to(batch_warning);
    throw;
  }
}

Receipt StreamQueue::submit_uncaptured(const Operation& operation, bool hold,
                                       DeferredWarning& fence_warning) {
  const OperationRules& rules = operation.rules();
  if (!rules.is_work) {
    rules.may_join_capture ? timeline.change_capture([&] { issue(operation); }) : issue(operation);
    if (std::holds_alternative<op::Free>(operation.what)) timeline.note_free();
    return {Outcome::issued, timeline.issued()};
  }
  // The number is counted even if something throws, since the stamps are there.
  const auto count = [&] {
    if (batch_ && !batch_->is_empty()) return batch_->mark_held();
    fence_warning.failure = timeline.mark_issued();
  };
  const std::uint64_t number = timeline.take_number();
  try {
    stamp(operation, number);
    hold ? batch_->hold(operation) : issue(operation);
  } catch (...) {
    // The caller may have run out of memory, which the held work is keeping.
    if (batch_) batch_->issue_all();
    count();
    throw;
  }
  count();
  return {Outcome::issued, number};
}

// Once a turn has been found to last too long, later callers do not wait for it again.
[[gnu::noinline]] std::unique_lock<std::mutex> StreamQueue::lock_unless_held_up() {
  std::unique_lock lock(timeline.submission_mutex, std::try_to_lock);
  const std::uint64_t turn = timeline.numbered() + 1;
  if (lock.owns_lock() || held_up_turn_.load(std::memory_order_relaxed) == turn) return lock;
  if (!wait_until([&] { return lock.try_lock(); }, kLongestTurn))
    held_up_turn_.store(turn, std::memory_order_relaxed);
  return lock;
}

// The handle of a default stream means the stream of whichever context is current.
bool StreamQueue::needs_driver_scope(const OperationRules& rules) const {
  if (rules.needs_driver_scope) return true;
  if (handle_ != CU_STREAM_LEGACY && handle_ != CU_STREAM_PER_THREAD) return false;
  CUcontext current = nullptr;
  cu::CtxGetCurrent(&current);
  return current != context_.handle();
}

bool StreamQueue::is_capturing() {
  if (!timeline.may_be_capturing()) return false;
  // Nobody else can have ended our capture of a stream whose handle they do not know.
  if ((own_capture_ != nullptr && !timeline.is_exposed()) || timeline.is_capturing()) return true;
  timeline.note_not_capturing();
  return false;
}

void StreamQueue::stamp(const Operation& operation, std::uint64_t number) {
  // A stream that may be gone after this call cannot be asked later what others have queued.
  const bool open_ended =
      operation.reach != Reach::operation && timeline.fencing() == Timeline::Fencing::late;
  // The stream's own stamp keeps it, and so its timeline, until the work has ended.
  stream_.stamp({&timeline, number, open_ended ? Reach::until_idle : Reach::operation});
  // The default streams do not hold their context, so their work has to.
  if (context_owner_ != nullptr) context_owner_->stamp({&timeline, number});
  for (Resource* resource : operation.uses) {
    if (!resource->stamp_if_open({&timeline, number, open_ended ? operation.reach : Reach::operation}))
        [[unlikely]]
      resource->throw_closed();
  }
}

[[gnu::noinline]] bool StreamQueue::try_capture(const Operation& operation, CaptureHolds& holds) {
  if (operation.uses.empty() && operation.only_in == nullptr) {
    issue(operation);
    return true;
  }
  Capture& capture =
      own_capture_ != nullptr && !timeline.is_exposed() ? *own_capture_ : Capture::of(handle_, holds.capture);
  if (operation.only_in != nullptr && operation.only_in != &capture) return false;
  holds.uses.reserve(operation.uses.size() + 1);
  for (Resource* resource : operation.uses) holds.uses.push_back(acquire_record(*resource).leak());
  // The node runs in this stream's context, for longer than the stream may last.
  if (auto owner = Hold<Resource>::if_alive(context_owner_)) holds.uses.push_back(owner.leak());

  issue(operation);
  if (operation.uses.empty()) return true;
  try {
    capture.keep_for_graph(operation.rules().captured == Captured::without_node ? nullptr : handle_,
                           holds.uses);
  } catch (const CudaError&) {
    throw;  // The driver failed to say which node is new, and the graph as a whole has taken the holds.
  } catch (...) {
    holds.uses.clear();  // The graph has the node. It is better to leak what that uses than to let it dangle.
    throw;
  }
  return true;
}

void StreamQueue::issue(const Operation& operation) {
  operation.issue(context_, handle_);
  if (operation.rules().needs_driver_sync) needs_driver_sync_.store(true, std::memory_order_relaxed);
}

// The next operation or flush reports any failure of the held work.
std::unique_lock<std::mutex> StreamQueue::pause() {
  std::unique_lock lock(timeline.submission_mutex);
  if (batch_) batch_->issue_all();
  return lock;
}

void StreamQueue::begin_batching(BatchOptions options, bool can_batch) {
  const GilRelease gil_release;
  const std::lock_guard lock(timeline.submission_mutex);
  if (!batch_) batch_ = std::make_unique<Batch>(timeline, handle_);
  batch_->begin(options, can_batch);
}

// A host callback may end a scope too, so this takes no lock of its own.
void StreamQueue::end_batching(BatchOptions options) noexcept {
  batch_->end(options);
  HeldWork::get()->issue(timeline);
}

CUstream StreamQueue::expose() noexcept {
  if (timeline.is_exposed()) return flushed();
  timeline.expose();
  if (HeldWork* held = HeldWork::get()) held->issue(timeline);
  return handle_;
}

BatchCounters StreamQueue::batch_counters() {
  const GilRelease gil_release;
  const std::lock_guard lock(timeline.submission_mutex);
  return batch_ ? batch_->counters() : BatchCounters{};
}

void StreamQueue::begin_capture(Capture& capture, FunctionRef<void()> begin) {
  const auto lock = pause();
  timeline.change_capture(begin);
  own_capture_ = &capture;
}

void StreamQueue::end_capture(const Capture& capture, FunctionRef<void()> end) {
  const auto lock = pause();
  if (own_capture_ == &capture) own_capture_ = nullptr;
  end();
}

}  // namespace tenure::detail
