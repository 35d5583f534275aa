#include "ptx/history.hpp"

#include <algorithm>

namespace sim::ptx {
namespace {

// A vector clock's keys for a thread, and for the warp and the block around it.
std::uint64_t thread_key(std::uint64_t thread) { return thread * 4; }
std::uint64_t warp_key(std::uint64_t thread) { return thread_key(thread - thread % kWarpSize) + 1; }
std::uint64_t block_key(std::uint64_t thread) { return thread_key(thread - thread % kBlockStride) + 2; }

bool covers(const VectorClock& clock, const Record& record) {
  return clock && (record.time < clock.at(block_key(record.thread)) ||
                   record.time < clock.at(warp_key(record.thread)) ||
                   record.time < clock.at(thread_key(record.thread)));
}

}  // namespace

bool History::follows(const Warp& warp, unsigned lane, const Record& earlier) const {
  const WarpHistory& own = warps_[warp.index];
  if (const std::uint64_t other = earlier.thread - number_of(warp, 0); other < kWarpSize) {
    if (earlier.time < own.synchronized || (!own.met.empty() && earlier.time < own.met[lane][other]))
      return true;
  }
  return covers(clock_, earlier) || (!own.clocks.empty() && covers(own.clocks[lane], earlier));
}

void History::synchronize_block() {
  synchronized_ = ++now_;
  for (WarpHistory& warp : warps_) {
    for (const VectorClock& clock : warp.clocks) clock_.merge(clock);
    warp.clocks.clear();
    warp.met.clear();
  }
}

void History::synchronize_lanes(const Warp& warp, Lanes lanes) {
  WarpHistory& own = warps_[warp.index];
  ++now_;
  if (!own.clocks.empty()) {
    VectorClock all;
    for (unsigned lane : Each{lanes}) all.merge(own.clocks[lane]);
    for (unsigned lane : Each{lanes}) own.clocks[lane] = all;
  }
  if (lanes == warp.live) {
    own.synchronized = now_;
    return own.met.clear();
  }
  own.met.resize(kWarpSize);
  Times all{};
  for (unsigned lane : Each{lanes}) {
    for (unsigned other = 0; other < kWarpSize; ++other)
      all[other] = std::max(all[other], own.met[lane][other]);
    all[lane] = now_;
  }
  for (unsigned lane : Each{lanes}) own.met[lane] = all;
}

void History::fence(const Warp& warp, Lanes lanes) {
  fenced_ = true;
  ++now_;
  for (unsigned lane : Each{lanes}) warps_[warp.index].fenced[lane] = now_;
}

void History::add_followed(const Warp& warp, Lanes lanes, VectorClock& clock) const {
  const WarpHistory& own = warps_[warp.index];
  clock.merge(clock_);
  clock.advance(block_key(first_thread_), synchronized_);
  if (own.synchronized > synchronized_) clock.advance(warp_key(number_of(warp, 0)), own.synchronized);
  for (unsigned lane : Each{lanes}) {
    if (!own.clocks.empty()) clock.merge(own.clocks[lane]);
    for (unsigned other = 0; other < own.met.size(); ++other)
      clock.advance(thread_key(number_of(warp, other)), own.met[lane][other]);
  }
}

void History::release(const Warp& warp, Lanes lanes, VectorClock& clock) {
  add_followed(warp, lanes, clock);
  ++now_;
  if (lanes == warp.live) return clock.advance(warp_key(number_of(warp, 0)), now_);
  for (unsigned lane : Each{lanes}) clock.advance(thread_key(number_of(warp, lane)), now_);
}

// The fence may be another thread's, as where every thread fences, and after a barrier one sets the flag.
void History::release_fenced(const Warp& warp, unsigned lane, VectorClock& clock) {
  if (!fenced_) return;
  add_followed(warp, lane_bit(lane), clock);
  const std::uint32_t fenced = warps_[warp.index].fenced[lane];
  if (fenced > synchronized_) clock.advance(thread_key(number_of(warp, lane)), fenced);
}

void History::release_thread(std::uint64_t thread, VectorClock& clock) {
  clock.advance(thread_key(thread), ++now_);
}

void History::acquire(const Warp& warp, Lanes lanes, const VectorClock& clock) {
  if (!clock) return;
  std::vector<VectorClock>& clocks = warps_[warp.index].clocks;
  clocks.resize(kWarpSize);
  // Neighbouring lanes mostly know the same, and then share one result.
  VectorClock before;
  VectorClock after = clock;
  for (unsigned lane : Each{lanes}) {
    if (clocks[lane] != before) {
      after = before = clocks[lane];
      after.merge(clock);
    }
    clocks[lane] = after;
  }
}

}  // namespace sim::ptx
