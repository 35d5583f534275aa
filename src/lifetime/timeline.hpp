#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <vector>

#include "base/light_mutex.hpp"
#include "driver/context_state.hpp"
#include "lifetime/recycler.hpp"
#include "lifetime/resource.hpp"

namespace tenure::detail {

class Capture;

// Counts the operations that we submit to one stream, and learns how many have ended.
//
// Timelines are never freed. One whose stream is gone serves the next stream and goes on counting, so a stamp
// needs no reference to it: an old stamp simply reads as ended.
class Timeline {
 public:
  enum class Fencing : std::uint8_t {
    late,   // The stream is ours to touch at any time, so a fence is recorded only when something needs it.
    eager,  // The stream may be gone after any call, so each operation is followed by a fence.
  };
  // How much may be spent to learn whether work has ended.
  enum class Effort : std::uint8_t {
    fence,  // Only see to it that a later poll can tell.
    poll,   // Ask the fences too.
    query,  // Ask the stream itself before recording a new fence.
  };
  // Waiting helps only with the second. The last means that the driver has failed to answer many times over.
  enum class Progress : std::uint8_t { ended, pending, capturing, unknown };

  static Timeline& open(ContextState& context, CUstream stream, Fencing fencing);
  // Once all its work has ended, or the context is lost. Needs a DriverScope in the former case.
  void close();
  static std::vector<Timeline*> all();
  // Waits for all work submitted so far, but for what a capture hides. False if `limit` passes first.
  static bool wait_for_all(std::chrono::steady_clock::duration limit);

  // From 1 up.
  std::uint32_t number() const noexcept { return number_; }
  // See Note [Restamping] in resource.hpp.
  bool is_restamping() const noexcept { return submit_mutex_.is_flagged(); }
  std::uint64_t submitted() const noexcept { return submitted_.load(); }
  bool has_ended(std::uint64_t count) const noexcept {
    return count <= completed_.load(std::memory_order_acquire);
  }
  bool has_ended(Use use) const noexcept {
    return use.open_ended ? use.count <= closed_at_.load() : has_ended(use.count);
  }
  // An open-ended use, which lasts as long as the present stream.
  Use whole_stream() noexcept;
  CUstream stream() const noexcept { return stream_.load(); }
  ContextState* context() const noexcept { return context_.load(); }

  // From now on others may begin or end a capture of this stream, so each operation has to ask.
  void expose() noexcept { exposed_.store(true); }
  bool is_exposed() const noexcept { return exposed_.load(std::memory_order_relaxed); }
  // Whether it may be capturing, for others or for us.
  bool is_watched() const noexcept {
    return is_exposed() || capture_.load(std::memory_order_relaxed) != nullptr;
  }
  bool is_capturing() const;
  // Fences what has been submitted, and each operation from now on, even if that could be left until later.
  void fence_promptly() noexcept;

  // Whether the stream may have work whose effects wait for a synchronization in the driver: a free, or what
  // others have queued. See wait_in_driver().
  bool has_chores() const noexcept { return is_watched() || chores_.load(std::memory_order_relaxed); }
  bool take_chores() noexcept { return has_chores() && (chores_.exchange(false) || is_watched()); }
  void add_chores() noexcept { chores_.store(true, std::memory_order_relaxed); }

  // `count` may be one past what was submitted, which stands for everything on the stream by now. A failure
  // of the driver is reported as one warning. After a kernel's fault everything has ended.
  Progress check(std::uint64_t count, Effort effort) noexcept;
  // False if a capture is in the way, or the driver does not answer.
  bool wait(std::uint64_t count);
  // Makes the driver's own synchronization, unless that would wait. True too if the use's stream is gone.
  bool synchronize_if_idle(Use use);
  // A synchronization has shown that much to have ended.
  void advance(std::uint64_t count) noexcept;

  // Work from `count` on waits for `source` to reach `source_count`.
  void follow(std::uint64_t count, Timeline& source, std::uint64_t source_count);
  // Makes another stream wait for the work up to `count`. The fence may cover later work too, so this is only
  // for an order that the user has asked for. Returns what it found. Needs a DriverScope for `waiter`.
  Progress hold_back(CUstream waiter, std::uint64_t count);
  // Whether work submitted now runs after that use.
  bool follows(Use use) noexcept;

  // For recording an event on `stream`, which is ours. Locks out operations and the stream's release, unless
  // that would have to wait, or the stream is closed or watched.
  std::unique_lock<LightMutex> try_pause(const Resource& stream) noexcept {
    std::unique_lock lock(submit_mutex_, std::try_to_lock);
    if (lock.owns_lock() && (is_watched() || stream.is_closed())) [[unlikely]]
      lock.unlock();
    return lock;
  }
  // The records of the events that were recorded here. Needs the lock of try_pause().
  Recycler& events() noexcept { return events_; }
  // Releases those that wait for reuse, unless another thread is submitting.
  void evict_dropped_events() noexcept;

  // Runs `action`, unless the stream is capturing, while no capture of ours can begin. Needs a DriverScope.
  bool outside_capture(FunctionRef<void()> action);
  // The next three run their action between two operations, and need a DriverScope. The first two fence the
  // stream before that, since it cannot be done during a capture.
  //
  // `begin` starts a capture of this stream for `capture`, which must last until end_capture().
  void begin_capture(Capture& capture, FunctionRef<void()> begin);
  // `join` may draw the stream into another's capture, whose end we will not hear of.
  void join_capture(FunctionRef<void()> join);
  // This one needs a scope only if `end` calls the driver.
  void end_capture(const Capture& capture, FunctionRef<void()> end);

 private:
  friend class Submission;

  struct Fence {
    std::uint64_t count;
    CUevent event;
  };
  struct Edge {
    std::uint64_t count;
    Timeline* source;
    std::uint64_t source_count;
  };

  explicit Timeline(std::uint32_t number) : number_(number) {}

  // These need a DriverScope and mutex_.
  void fence_before_capture();
  Progress learn(std::uint64_t count, Effort effort);
  void poll_fences();
  void record_fence(std::uint64_t count);
  // Needs mutex_.
  std::deque<Fence> take_fences();
  // Stamps the resource without its lock, if that can be done. Needs submit_mutex_, flagged.
  bool restamp(Resource& resource, std::uint64_t count) const noexcept {
    if (resource.lock_.is_locked() || resource.bias_.load(std::memory_order_acquire) != number_ ||
        resource.is_closed() || (resource.context_ != nullptr && resource.context_->known_lost()))
        [[unlikely]] {
      return false;
    }
    resource.uses_[0].count = count;
    return true;
  }
  // Needs submit_mutex_. Returns what went wrong, to be reported once that is unlocked.
  std::exception_ptr fence_eagerly() noexcept;
  void catch_up(std::uint64_t count) noexcept;
  void mark_completed(std::uint64_t count) noexcept;
  void propagate() noexcept;

  // Held from an operation's stamps to its count, so that counts follow the stream's order.
  LightMutex submit_mutex_;
  // Written under submit_mutex_, once the driver has the operation.
  std::atomic<std::uint64_t> submitted_{0};
  // Ours that began on this stream. Written under both mutexes.
  std::atomic<Capture*> capture_{nullptr};
  const std::uint32_t number_;
  std::atomic<bool> exposed_{false};
  std::atomic<bool> chores_{false};
  std::atomic<bool> prompt_{false};  // Each operation is followed by a fence.
  Fencing fencing_ = Fencing::late;
  std::atomic<std::uint64_t> completed_{0};
  std::atomic<std::uint64_t> closed_at_{0};  // Counts up to this one belong to earlier streams.
  std::atomic<CUstream> stream_{nullptr};    // Null while closed.
  std::atomic<ContextState*> context_{nullptr};
  std::atomic<bool> failing_{false};  // A failure has been reported, and no work was seen to end since.
  Recycler events_;                   // Goes with submit_mutex_.

  std::mutex mutex_;          // Guards the next two, and the change of streams.
  unsigned failures_ = 0;     // How many checks in a row have failed.
  std::deque<Fence> fences_;  // In the order of their counts.

  SpinLock edges_lock_;
  std::atomic<bool> has_edges_{false};
  std::vector<Edge> edges_;  // The latest for each source.
};

}  // namespace tenure::detail
