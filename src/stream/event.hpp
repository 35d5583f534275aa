#pragma once

#include <mutex>

#include "stream/stream.hpp"
#include "tenure/event.hpp"

namespace tenure::detail {

// Needs no stamps: the driver lets an event be destroyed or recorded again while it is pending.
class EventImpl : public Resource {
 public:
  // Where it was last recorded. Without a timeline, nothing is known.
  struct Mark {
    Timeline* timeline = nullptr;
    std::uint64_t count = 0;
    std::uint64_t version = 0;
  };

  EventImpl(ContextState& context, const EventOptions& options, unsigned traits = 0)
      : Resource(&context, kCallsDriver | traits), options(options) {}
  static Hold<EventImpl> create(ContextState& context, const EventOptions& options);
  // One with the default options that may have been used before: record it first.
  static Hold<EventImpl> take_spare(ContextState& context, unsigned traits = 0);
  static Event recorded_on(const Stream& stream, const EventOptions& options);

  const char* kind() const noexcept override { return "Event"; }

  // These need a DriverScope.
  void record_on(StreamImpl& stream);
  // Runs `use`, and returns the mark that held all the while.
  Mark mark_during(FunctionRef<void()> use);

  // Others may record it from now on, as a graph's node does, so that we no longer know what it stands for.
  void share() noexcept { shared_.store(true); }
  bool may_be_captured() const noexcept { return shared_.load(); }

  CUevent handle = nullptr;
  const EventOptions options;

 protected:
  void release() override;
  void release_without_context() override { leave_slot(); }
  bool release_quickly() noexcept override;
  bool recycle() noexcept override;

 private:
  static Event make_recyclable(StreamImpl& stream);
  static Event recorded_on_any(const Stream& stream, const EventOptions& options);
  // False where that takes more than the driver's one call.
  static bool record_new_on_private(StreamImpl& stream, Event& event);
  void leave_slot() noexcept;

  std::mutex mutex_;  // Guards mark_, and is held while recording.
  Mark mark_;
  std::atomic<bool> shared_{false};
  Recycler::Slot* slot_ = nullptr;
};

}  // namespace tenure::detail
