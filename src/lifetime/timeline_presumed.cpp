// Note [Presumed uses]
// Once a buffer's address has left us, others may have queued work with it on any stream that they can reach.
// So at its death the buffer gets a presumed use of all that is on each such stream. That is a guess, and a
// kernel that never ends must not turn a guess into a hang or into a false out-of-memory.
//
// Presumed uses are therefore stamped on a timeline of their own, which has the numbers of the stream's real
// timeline and learns from that what has ended. Parking and reaping treat it like any other. But it tells
// waiters to give up once it has stood still for kPresumedUseLimit, and it can be declared ended without
// affecting a real use.
#include <algorithm>
#include <memory>

#include "base/text.hpp"
#include "base/wait.hpp"
#include "base/warning.hpp"
#include "lifetime/timeline.hpp"

namespace tenure::detail {
namespace {

constexpr auto kPresumedUseLimit = std::chrono::seconds(5);

}  // namespace

Timeline& Timeline::presumed() {
  if (Timeline* known = presumed_.load()) return *known;
  std::unique_ptr<Timeline> fresh(new Timeline);
  fresh->real_ = this;
  Timeline* known = nullptr;
  return presumed_.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
}

std::optional<Use> Timeline::pending_presumed_use() noexcept {
  Timeline* presumed = presumed_.load();
  if (presumed == nullptr) return std::nullopt;
  const std::uint64_t number = presumed->numbered();
  if (has_ended(number) || presumed->has_ended(number)) return std::nullopt;
  return Use{presumed, number};
}

std::optional<Use> Timeline::presume_use(bool is_host_memory) {
  if (!is_exposed() || stream_.load() == nullptr) return std::nullopt;
  const Presumption presumption = presumption_.load();
  if (presumption == Presumption::none) return pending_presumed_use();
  if (presumption == Presumption::host_memory && !is_host_memory) return std::nullopt;

  const std::uint64_t number = everything_queued().number;
  if (query_progress(number, Effort::query, /*presumed=*/true) == Progress::ended) return std::nullopt;
  Timeline& timeline = presumed();
  const std::lock_guard lock(timeline.mutex_);
  if (!pending_presumed_use()) timeline.last_progress_.store(Clock::now());
  timeline.stream_.store(stream_.load());
  timeline.context_.store(context());
  timeline.numbered_.store(std::max(timeline.numbered(), number));
  timeline.issued_.store(std::min(timeline.numbered(), issued()));
  return Use{&timeline, number};
}

Timeline::Progress Timeline::query_real_timeline(std::uint64_t number, Effort effort) noexcept {
  const Progress progress = real_->query_progress(number, effort, /*presumed=*/true);
  if (const std::uint64_t ended = real_->ended_.load(); !has_ended(ended)) {
    // The real timeline may have moved long ago, while nothing was presumed. That only lengthens one wait.
    last_progress_.store(Clock::now());
    raise_ended(ended);
  }
  return progress == Progress::pending && is_overdue() ? Progress::unknown : progress;
}

bool Timeline::is_overdue() const noexcept {
  return Clock::now() - last_progress_.load() > kPresumedUseLimit;
}

bool Timeline::override_presumed_uses() {
  bool any = false;
  for (Timeline* timeline : all()) {
    const std::optional<Use> use = timeline->pending_presumed_use();
    if (!use) continue;
    Timeline& presumed = *use->timeline;
    if (!presumed.wait(use->number)) {
      if (!presumed.is_overdue()) continue;
      presumed.raise_ended(use->number);
      warn(cat("memory has run out, and the work on stream ", hex(presumed.stream_id()),
               " has not ended within ", kPresumedUseLimit.count(),
               " seconds. Dropped buffers that were kept only in case that work has their addresses are "
               "reused now. If it does use one, say so with record_use() or address_on()"));
    }
    any = true;
  }
  return any;
}

}  // namespace tenure::detail
