#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <exception>
#include <mutex>
#include <optional>
#include <vector>

#include "driver/context_state.hpp"
#include "lifetime/use.hpp"

namespace tenure::detail {

// Numbers the work of one stream, and finds out how much of it has ended.
//
// Work is first numbered, so that it can stamp what it uses; then issued, when the driver has it; and at last
// known to have ended. So ended <= issued <= numbered. To find out what has ended, a timeline records a
// fence, which is an event behind all that has been issued.
//
// Timelines are never freed. One whose stream is gone serves the next stream and goes on counting, so a stamp
// needs no reference to it: an old stamp simply reads as ended.
class Timeline {
 public:
  enum class Fencing : std::uint8_t {
    late,   // The stream is ours to touch at any time, so a fence is recorded only when something needs it.
    eager,  // The stream may be gone after any call, so each operation is followed by a fence.
  };
  // How much query_progress() may spend.
  enum class Effort : std::uint8_t {
    fence,  // Only see to it that a later poll can tell.
    poll,   // Ask the fences too.
    query,  // Issue held work, and ask the stream itself before recording a new fence.
  };
  enum class Progress : std::uint8_t {
    ended,
    pending,    // This is the only answer that waiting changes.
    capturing,  // No fence covers the work, and none can be recorded until a capture ends.
    unknown,    // The driver has failed to answer many times over, or a presumed use is overdue.
  };
  // Which dying memory the work on an exposed stream is presumed to use.
  enum class Presumption : std::uint8_t { none, host_memory, all };

  static Timeline& open(ContextState& context, CUstream stream, Fencing fencing);
  // Call it once all the work has ended, in a DriverScope, or once the context is lost.
  void close();
  static std::vector<Timeline*> all();
  // Waits for all work so far, but for what a capture hides. Returns false if `limit` passes first.
  static bool wait_for_all(std::chrono::steady_clock::duration limit);

  // The timelines are numbered from zero, so that a table can have an entry for each.
  std::size_t index() const noexcept { return index_; }
  ContextState* context() const noexcept { return context_.load(); }
  // The stream's handle as a number, for reports.
  std::uintptr_t stream_id() const noexcept { return reinterpret_cast<std::uintptr_t>(stream_.load()); }
  Fencing fencing() const noexcept { return fencing_.load(std::memory_order_relaxed); }

  // Counting work. Whoever submits holds this mutex from taking a number to marking it issued, so that the
  // numbers follow the stream's order.
  std::mutex submission_mutex;
  std::uint64_t take_number() noexcept;
  // The driver has all the numbered work. Returns the failure of an eager fence, to be reported once the
  // submission mutex is unlocked.
  [[nodiscard]] std::exception_ptr mark_issued() noexcept;
  // All the numbered work has its place in the stream's order, but the driver has only that up to `issued`.
  // The stream's batch holds the rest back.
  void mark_held(std::uint64_t issued) noexcept;
  bool has_held_work() const noexcept {
    const std::uint64_t placed = placed_.load();
    return placed > issued();
  }
  // A synchronization has shown the work up to `number` to have ended.
  void mark_ended(std::uint64_t number) noexcept;
  std::uint64_t numbered() const noexcept { return numbered_.load(); }
  std::uint64_t issued() const noexcept { return issued_.load(); }
  // A free has been queued behind all the numbered work. Needs the submission mutex.
  void note_free() noexcept { before_last_free_.store(numbered(), std::memory_order_release); }
  // The work that has to end before the memory of every queued free is available.
  std::uint64_t work_before_last_free() const noexcept { return before_last_free_.load(); }

  // Asking about work, without the driver.
  bool has_ended(std::uint64_t number) const noexcept {
    return number <= ended_.load(std::memory_order_acquire);
  }
  // An open-ended use ends only with its stream.
  bool has_ended(Use use) const noexcept {
    return use.is_open_ended() ? use.number <= closed_at_.load() : has_ended(use.number);
  }
  // Stands for all that is on the stream by now, other libraries' work too. It has the next number, which
  // query_progress() gives to an empty operation if no real one has taken it.
  Use everything_queued() noexcept { return {this, numbered() + 1}; }
  // Numbers an empty operation now, so that all later work follows the use. If another thread is submitting,
  // the use is that of everything_queued().
  Use cover_queued_work() noexcept;
  // A use that lasts until the present stream falls idle.
  Use until_idle() noexcept;

  // Asking the driver. A failure of the driver is reported as one warning. After a kernel's fault, everything
  // counts as ended.
  Progress query_progress(std::uint64_t number, Effort effort, bool presumed = false) noexcept;
  // Returns false if a capture is in the way, or the driver does not answer.
  bool wait(std::uint64_t number);
  // Makes the driver's own synchronization, unless that would wait. Also returns true if the use has ended.
  bool synchronize_if_idle(Use use);
  // Fences what has been issued, and each operation from now on.
  void fence_each_operation() noexcept;

  // The order between streams. Work from `number` on waits for `source`.
  void note_wait(std::uint64_t number, Use source);
  // True if work that is submitted from now on runs after `use`.
  bool is_ordered_after(Use use) noexcept;
  // Makes another stream wait for the work up to `number`, and returns that work's progress. The fence may
  // cover later work too, so this is only for an order that the user has asked for. Needs a DriverScope.
  Progress make_stream_wait(CUstream waiter, std::uint64_t number);

  // Captures, in which no fence can be recorded. Once others know the stream's handle, they may begin or end
  // one at any time.
  void expose() noexcept { exposed_.store(true); }
  bool is_exposed() const noexcept { return exposed_.load(std::memory_order_relaxed); }
  bool may_be_capturing() const noexcept {
    return is_exposed() || entered_capture_.load(std::memory_order_relaxed);
  }
  // Asks the driver, if the stream may be capturing.
  bool is_capturing() const;
  // Fences the stream, and runs `change`, which may begin or end a capture, while no other fence is recorded.
  // Needs the submission mutex and a DriverScope.
  void change_capture(FunctionRef<void()> change);
  // The driver has said that the stream is not capturing. Needs the submission mutex.
  void note_not_capturing() noexcept { entered_capture_.store(false, std::memory_order_relaxed); }

  // Other libraries' work. See Note [Presumed uses] in timeline_presumed.cpp.
  void set_presumption(Presumption presumption) noexcept { presumption_.store(presumption); }
  // Returns a presumed use of all that is on the stream, unless the stream is idle or others cannot reach it.
  std::optional<Use> presume_use(bool is_host_memory);
  // For a timeline of presumed uses, that of the stream itself. Null for any other.
  Timeline* real() const noexcept { return real_; }
  // Returns the latest presumed use, unless that is known to have ended.
  std::optional<Use> pending_presumed_use() noexcept;
  // For an allocation that is about to fail. Waits a bounded time for all presumed uses, and ends those that
  // are left, with a warning. Returns true if any has ended, so that a drain may free more memory.
  static bool override_presumed_uses();

 private:
  struct Fence {
    std::uint64_t number;
    CUevent event;
  };
  struct Wait {
    std::uint64_t number;
    Use source;
  };

  explicit Timeline(std::size_t index = 0) : index_(index) {}

  // These three need a DriverScope and mutex_.
  Progress ask_driver(std::uint64_t number, Effort effort, bool presumed = false);
  void poll_fences();
  void record_fence();
  // Needs mutex_.
  std::deque<Fence> take_fences();
  std::exception_ptr fence_eagerly() noexcept;
  void number_empty_operation(std::uint64_t number) noexcept;
  void raise_ended(std::uint64_t number) noexcept;
  void end_awaited_work() noexcept;
  Timeline& presumed();
  // These two are for a timeline of presumed uses.
  Progress query_real_timeline(std::uint64_t number, Effort effort) noexcept;
  bool is_overdue() const noexcept;

  const std::size_t index_;
  // The next three are written under the submission mutex.
  std::atomic<std::uint64_t> numbered_{0};
  std::atomic<std::uint64_t> placed_{0};  // Work up to this number is issued or held.
  std::atomic<std::uint64_t> issued_{0};
  std::atomic<bool> exposed_{false};
  std::atomic<bool> entered_capture_{false};  // A call of ours may have left the stream capturing.
  std::atomic<bool> fences_each_operation_{false};
  std::atomic<Fencing> fencing_{Fencing::late};
  std::atomic<std::uint64_t> ended_{0};
  std::atomic<std::uint64_t> before_last_free_{0};
  std::atomic<std::uint64_t> closed_at_{0};  // Numbers up to this one belong to earlier streams.
  std::atomic<CUstream> stream_{nullptr};    // Null while the timeline is closed.
  std::atomic<ContextState*> context_{nullptr};
  std::atomic<bool> failing_{false};  // A failure has been reported, and no work was seen to end since.

  std::mutex mutex_;          // Guards the next two, and the change of streams.
  unsigned failures_ = 0;     // How many queries in a row have failed.
  std::deque<Fence> fences_;  // In the order of their numbers.

  std::mutex waits_mutex_;
  std::atomic<bool> has_waits_{false};
  std::vector<Wait> waits_;  // The latest for each source.

  std::atomic<Presumption> presumption_{Presumption::none};
  std::atomic<Timeline*> presumed_{nullptr};  // The timeline of this one's presumed uses, once it has any.
  Timeline* real_ = nullptr;                  // Set only in a timeline of presumed uses, as is the next.
  std::atomic<std::chrono::steady_clock::time_point> last_progress_{};
};

}  // namespace tenure::detail
