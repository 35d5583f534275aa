#pragma once

#include <optional>

#include "stream/capture.hpp"
#include "stream/stream.hpp"

namespace tenure::detail {

// The one way to put work on a stream:
//
//   Submission submission(stream);
//   submission.use(buffer);                 // Each thing that the work needs.
//   cu::Something(..., submission.stream());
//   submission.commit();
//
// It runs under the stream's submission mutex, so drop nothing while it lives, and without the interpreter's
// lock. The common cases are inline, and all else is in submission.cpp.
class Submission {
 public:
  using Resources = std::span<Resource* const>;
  enum class Scope : std::uint8_t {
    context,  // Also opens a DriverScope.
    none,     // For a call that takes its context from the stream, and that no capture forbids.
  };

  // Throws if the stream is closed.
  //
  // A kernel's launch gives all its `resources` here, which is quicker than use() of each. If our capture has
  // that launch already, the driver neither loads code nor waits for anything, so the interpreter's lock is
  // kept. Call detach() before anything but that launch and commit().
  explicit Submission(const Stream& stream, Scope scope = Scope::context, Resources resources = {})
      : stream_(&peek<StreamImpl>(stream)) {
    require_cuda_usable();
    const bool is_private = scope == Scope::none && stream_->is_private() && context().recently_alive();
    if (is_private && !resources.empty() && begin_repeat(resources)) return;
    detach();
    if (!is_private || !begin_on_private_stream(resources)) [[unlikely]]
      begin_on_any_stream(stream, scope, resources);
  }
  // For a resolved stream that the caller holds.
  explicit Submission(StreamImpl& stream);
  Submission(const Submission&) = delete;
  Submission& operator=(const Submission&) = delete;
  ~Submission() { end(); }

  void detach() noexcept { gil_release_.open(); }
  CUstream stream() const noexcept { return stream_->handle; }
  ContextState& context() const noexcept { return *stream_->home; }
  bool is_captured() const noexcept { return count_ == 0; }
  // Its place on the timeline. Zero if it is captured.
  std::uint64_t count() const noexcept { return count_; }

  // For what the caller has a handle to, or holds. Throws if it is closed.
  void use(Resource& resource) {
    if (is_captured()) [[unlikely]]
      return hold_for_capture(resource);
    if (!resource.stamp_if_open({timeline_, count_, false})) [[unlikely]]
      resource.throw_closed();
  }
  // The same for work that goes on being queued, unseen, until the resource dies. It stands in for commit().
  void use_from_now_on(Resource& resource);

  // The driver has taken the operation.
  void commit() {
    if (repeat_lock_ != nullptr) {
      capture_->own_again(stream());
    } else if (is_captured()) [[unlikely]] {
      hand_to_capture();
    }
  }

 private:
  // What the common case has no need of. It is destroyed after the mutex has been unlocked.
  struct Extras {
    Extras() noexcept {}
    Extras(const Extras&) = delete;
    Extras& operator=(const Extras&) = delete;
    ~Extras();

    Hold<StreamImpl> stream;
    Hold<Capture> capture;
    SmallVector<Resource*, 8> captured_uses;  // Each is held, or null.
    std::optional<DriverScope> scope;
  };
  bool holds_stream() const noexcept { return extras_ && extras_->stream; }
  Extras& extras() noexcept { return extras_ ? *extras_ : extras_.emplace(); }

  // These three are for a stream that nobody else can reach, so that we know whether it is capturing. None
  // waits for a mutex, and each returns false with nothing done if the case is not its own.
  bool try_lock_private_stream() noexcept;
  bool begin_repeat(Resources resources) noexcept;
  bool begin_on_private_stream(Resources resources);
  void begin_on_any_stream(const Stream& stream, Scope scope, Resources resources);
  void begin(bool needs_context, Resources resources);
  // Needs the mutex flagged, and lowers the flag.
  void stamp(Resources resources);
  // And the stream. It is for the constructor, after which no destructor runs, so it calls end() if it
  // throws.
  void use_all(Resources resources);
  void end() noexcept;
  void fence_and_unlock() noexcept;
  Capture& capture();
  void hold_for_capture(Resource& resource);
  void hand_to_capture();

  StreamImpl* stream_;
  Timeline* timeline_ = nullptr;
  std::uint64_t count_ = 0;
  Capture* capture_ = nullptr;         // Kept by the timeline, or else by the extras.
  LightMutex* repeat_lock_ = nullptr;  // Locked, where the capture owns the resources already.
  GilRelease gil_release_{std::defer_lock};
  std::optional<Extras> extras_;
};

// It leaves the mutex flagged. A capture keeps its stream, and cannot end while we have the mutex.
inline bool Submission::try_lock_private_stream() noexcept {
  Timeline& timeline = *(timeline_ = stream_->timeline);
  if (!timeline.submit_mutex_.try_lock_flagged()) [[unlikely]]
    return false;
  // The timeline of a stream that is closed may serve another by now.
  if (timeline.is_exposed() || stream_->is_closed()) [[unlikely]] {
    timeline.submit_mutex_.unlock();
    return false;
  }
  return true;
}

inline bool Submission::begin_repeat(Resources resources) noexcept {
  if (!stream_->timeline->is_watched() || !try_lock_private_stream()) return false;
  timeline_->submit_mutex_.lower_flag();
  Capture* capture = timeline_->capture_.load(std::memory_order_relaxed);
  repeat_lock_ = capture != nullptr ? capture->try_lock_if_owned(resources) : nullptr;
  if (repeat_lock_ == nullptr) {
    timeline_->submit_mutex_.unlock();
    return false;
  }
  capture_ = capture;
  return true;
}

inline bool Submission::begin_on_private_stream(Resources resources) {
  if (!try_lock_private_stream()) [[unlikely]]
    return false;
  capture_ = timeline_->capture_.load(std::memory_order_relaxed);
  if (capture_ == nullptr) [[likely]] {
    stamp(resources);
  } else {
    timeline_->submit_mutex_.lower_flag();
    use_all(resources);
  }
  return true;
}

// The stream's own stamp is what keeps it, and so its timeline, until this operation has ended.
inline void Submission::stamp(Resources resources) {
  Timeline& timeline = *timeline_;
  const std::uint64_t count = count_ = timeline.submitted() + 1;
  bool stamped = timeline.restamp(*stream_, count);
  for (Resource* resource : resources) stamped = stamped && timeline.restamp(*resource, count);
  timeline.submit_mutex_.lower_flag();
  if (!stamped) [[unlikely]]
    use_all(resources);
}

inline void Submission::end() noexcept {
  if (!is_captured()) [[likely]] {
    // Counted even if the call failed, since the stamps are there.
    timeline_->submitted_.store(count_, std::memory_order_release);
    if (timeline_->prompt_.load(std::memory_order_relaxed)) [[unlikely]] {
      fence_and_unlock();
      return;
    }
  } else if (repeat_lock_ != nullptr) {
    repeat_lock_->unlock();
  }
  timeline_->submit_mutex_.unlock();
}

}  // namespace tenure::detail
