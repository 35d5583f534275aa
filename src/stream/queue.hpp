#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "lifetime/held_work.hpp"
#include "lifetime/timeline.hpp"
#include "stream/capture.hpp"
#include "stream/operation.hpp"
#include "tenure/stream_batch.hpp"

namespace tenure::detail {

class Batch;
class DeferredWarning;

// What became of an operation.
struct Receipt {
  enum class Outcome : std::uint8_t {
    issued,  // It is in the stream's order, though a batch may still hold it back.
    captured,
    declined,  // Nothing was done. That happens only where the operation itself says so.
  };

  bool is_declined() const noexcept { return outcome == Outcome::declined; }

  Outcome outcome;
  // For an operation that was issued: its own number if it is work, and otherwise that of the work before it.
  std::uint64_t number = 0;
};

// The one road to a stream of the driver's. It is part of the stream's record, which every caller holds.
class StreamQueue {
 public:
  StreamQueue(Resource& stream, CUstream handle, Timeline::Fencing fencing);
  StreamQueue(const StreamQueue&) = delete;
  StreamQueue& operator=(const StreamQueue&) = delete;
  ~StreamQueue();
  // For the stream's release, once all its work has ended or its context is lost.
  void close();

  // Locks the queue, stamps what the operation uses or hands that to the stream's capture, calls the driver,
  // and counts the operation as issued. Throws if a use is closed or the driver fails. Call it under no lock
  // but an event's.
  Receipt submit(const Operation& operation);
  // The only other way to the raw handle, for a call that waits for the stream or asks about it. It first
  // issues what the stream's batch holds back, so the driver has every operation that was submitted before.
  CUstream flushed() noexcept {
    if (timeline.has_held_work()) [[unlikely]]
      HeldWork::get()->issue(timeline);
    return handle_;
  }
  // The raw handle for the user or another library, who may queue work or capture there from now on.
  CUstream expose() noexcept;

  // Whether the next sync() needs the driver's own synchronization. See synchronize.hpp.
  bool needs_driver_sync() const noexcept {
    return timeline.may_be_capturing() || needs_driver_sync_.load(std::memory_order_relaxed);
  }
  // Answers as needs_driver_sync() does, for a caller that is about to synchronize.
  bool take_needs_driver_sync() noexcept {
    return needs_driver_sync() && (needs_driver_sync_.exchange(false) || timeline.may_be_capturing());
  }

  // Keeps operations out, with none held back, while a builder adds a node by hand. Take it without the
  // interpreter's lock.
  [[nodiscard]] std::unique_lock<std::mutex> pause();
  // Runs `begin`, which starts a capture of this stream, between two operations. `capture` must last until
  // end_capture(). Needs a DriverScope.
  void begin_capture(Capture& capture, FunctionRef<void()> begin);
  // Runs `end` between two operations. From then on the queue asks the driver whether the capture goes on.
  void end_capture(const Capture& capture, FunctionRef<void()> end);

  // The stream batches between these two, which nest. See Note [Batching] in batch.hpp.
  void begin_batching(BatchOptions options, bool can_batch);
  void end_batching(BatchOptions options) noexcept;
  BatchCounters batch_counters();

  Timeline& timeline;

 private:
  class CaptureHolds;

  bool needs_driver_scope(const OperationRules& rules) const;
  std::unique_lock<std::mutex> lock_unless_held_up();
  bool is_capturing();
  void stamp(const Operation& operation, std::uint64_t number);
  Receipt submit_uncaptured(const Operation& operation, bool hold, DeferredWarning& fence_warning);
  bool try_capture(const Operation& operation, CaptureHolds& holds);
  void issue(const Operation& operation);

  Resource& stream_;
  ContextState& context_;
  Resource* const context_owner_;  // Null unless we have created the context.
  CUstream const handle_;
  Capture* own_capture_ = nullptr;  // A builder's, which began here. Needs the submission mutex.
  // Null until the stream is first asked to batch, and the same from then on. Needs the submission mutex.
  std::unique_ptr<Batch> batch_;
  std::atomic<bool> needs_driver_sync_{false};
  std::atomic<std::uint64_t> held_up_turn_{0};  // One more than the number during which a caller gave up.
};

}  // namespace tenure::detail
