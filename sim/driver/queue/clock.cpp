#include "driver/queue/clock.hpp"

#include <algorithm>

#include "driver/queue/stream.hpp"

namespace sim {
namespace {

constexpr std::size_t crowded = 128;

bool by_timeline(const Stamp& a, const Stamp& b) { return a.timeline->id < b.timeline->id; }

// Whether the calling thread is doing a runtime's bookkeeping. Guarded by the driver's lock.
bool (*is_bookkeeping)() = nullptr;

void mark_observed(const Stamp& stamp) {
  if (stamp.observed()) return;
  stamp.timeline->observed = stamp.tick;
  if (!settings().check_races) return;
  auto& observations = stamp.timeline->observations;
  observations.emplace_back(stamp.tick, next_sequence());
  // Of those that came before every pending task, the last says it all.
  const auto recent = std::ranges::partition_point(
      observations, [oldest = oldest_pending_task()](const auto& entry) { return entry.second < oldest; });
  if (recent != observations.begin()) observations.erase(observations.begin(), recent - 1);
}

void mark_glimpsed(const Stamp& stamp) {
  if (!stamp.glimpsed()) stamp.timeline->glimpsed = stamp.tick;
}

}  // namespace

bool Stamp::observed_before(std::uint64_t sequence) const {
  if (!timeline) return true;
  const auto first = std::ranges::lower_bound(timeline->observations, std::pair{tick, std::uint64_t{0}});
  return first != timeline->observations.end() && first->second < sequence;
}

bool Stamp::forgettable(std::size_t length) const {
  if (length > crowded && completed() && timeline && timeline->closed) mark_observed(*this);
  return observed();
}

bool Clock::covers(const Stamp& stamp) const {
  if (stamp.timeline == own.timeline) return stamp.tick <= own.tick;
  if (!stamp.timeline || !others_) return !stamp.timeline;
  const auto found = std::lower_bound(others_->begin(), others_->end(), stamp, by_timeline);
  return found != others_->end() && found->timeline == stamp.timeline && stamp.tick <= found->tick;
}

void Clock::merge(const Clock& other) {
  auto merged = others_ ? *others_ : std::vector<Stamp>{};
  const auto add = [&](const Stamp& stamp) {
    if (stamp.observed() || stamp.timeline == own.timeline) return;
    const auto at = std::lower_bound(merged.begin(), merged.end(), stamp, by_timeline);
    if (at == merged.end() || at->timeline != stamp.timeline) {
      merged.insert(at, stamp);
    } else {
      at->tick = std::max(at->tick, stamp.tick);
    }
  };
  add(other.own);
  if (other.others_) std::for_each(other.others_->begin(), other.others_->end(), add);
  std::erase_if(merged, [length = merged.size()](const Stamp& stamp) { return stamp.forgettable(length); });
  others_ = merged.empty() ? nullptr : std::make_shared<const std::vector<Stamp>>(std::move(merged));
}

void Clock::observe() const {
  const auto mark =
      settings().check_races && is_bookkeeping && is_bookkeeping() ? mark_glimpsed : mark_observed;
  mark(own);
  if (others_) std::for_each(others_->begin(), others_->end(), mark);
}

}  // namespace sim

using namespace sim;

// For a runtime above the driver that asks what has ended on its own account. Whether such a query succeeds
// is luck, and must not hide the program's races. `test` tells whether the calling thread is making one.
extern "C" [[gnu::visibility("default")]] CUresult tenureSimSetBookkeeping(bool (*test)()) {
  return api([&] { is_bookkeeping = test; });
}

// The runtime is about to let the program rely on what its bookkeeping has seen end.
extern "C" [[gnu::visibility("default")]] CUresult tenureSimRevealBookkeeping() {
  if (!settings().check_races || is_forked_child()) return CUDA_SUCCESS;
  const std::lock_guard lock(driver_lock());
  for (int ordinal = 0; ordinal < settings().devices; ++ordinal) {
    for (const auto& [id, stream] : device_at(ordinal).unobserved)
      mark_observed({stream->clock().own.timeline, stream->timeline().glimpsed});
  }
  return CUDA_SUCCESS;
}
