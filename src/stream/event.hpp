#pragma once

#include <mutex>

#include "stream/stream.hpp"
#include "tenure/event.hpp"

namespace tenure::detail {

// An event needs no stamps: the driver lets it be destroyed or recorded again while it is pending.
class EventImpl : public Resource {
 public:
  // Where the event was last recorded.
  struct Mark {
    Timeline* timeline = nullptr;  // Null if nothing is known.
    std::uint64_t number = 0;      // The work up to this number ends before the event does.
    bool needs_driver_sync = true;
    std::uint64_t version = 0;  // How many times it has been recorded.
  };

  // Its release is plain, since a dropped event mostly goes back to its context's spare ones.
  EventImpl(ContextState& context, const EventOptions& options)
      : Resource(&context, Release::plain), options(options) {}
  static Hold<EventImpl> create(ContextState& context, const EventOptions& options);
  // An event with the default options that may have been used before. Record it before any other use.
  static Hold<EventImpl> take_spare(ContextState& context);

  const char* kind() const noexcept override { return "Event"; }

  void record_on(StreamImpl& stream);
  // Runs `action`, and returns the mark that held all the while. Call it without the interpreter's lock.
  Mark mark_during(FunctionRef<void()> action);

  // Others may record the event from now on, as a graph's node does, so we no longer know what it stands for.
  void share() noexcept { shared_.store(true); }
  bool is_shared() const noexcept { return shared_.load(); }

  CUevent handle = nullptr;
  const EventOptions options;

 private:
  void release() override;

  std::mutex mutex_;  // Guards mark_, and is held while recording.
  Mark mark_;
  std::atomic<bool> shared_{false};
};

}  // namespace tenure::detail
