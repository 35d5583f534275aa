// Which accesses of a launch happen before a thread's next one.
#pragma once

#include "ptx/shadow.hpp"
#include "ptx/vector_clock.hpp"
#include "ptx/warp.hpp"

namespace sim::ptx {

// A block counts its synchronizations, and each access carries that count as its time. To know a time of a
// thread, warp or block is to follow all of its earlier accesses. A barrier of the whole block or warp sets
// one number. Only rarer ways to synchronize need a vector clock.
class History {
 public:
  // `first_thread` is the number of the block's thread 0.
  History(std::uint64_t first_thread, std::size_t warps) : first_thread_(first_thread), warps_(warps) {}

  std::uint64_t number_of(const Warp& warp, unsigned lane) const {
    return first_thread_ + std::uint64_t{warp.index} * kWarpSize + lane;
  }
  std::uint32_t now() const { return now_; }
  void locate(const Warp& warp, unsigned lane, ThreadOrder::Position& position) const {
    position.thread = number_of(warp, lane);
    position.last_barrier = synchronized_;
    position.has_other_order = now_ != synchronized_ || clock_ || !warps_[warp.index].clocks.empty();
  }
  // For another thread's access that no barrier of the block orders.
  bool follows(const Warp& warp, unsigned lane, const Record& earlier) const;

  void synchronize_block();
  void synchronize_lanes(const Warp& warp, Lanes lanes);
  void fence(const Warp& warp, Lanes lanes);

  // Each adds to `clock` what the lanes have done and followed, for whoever acquires it.
  void release(const Warp& warp, Lanes lanes, VectorClock& clock);
  // For a strong write with no ordering of its own, which passes on only what a fence has covered.
  void release_fenced(const Warp& warp, unsigned lane, VectorClock& clock);
  // Adds only the accesses of one of the block's threads.
  void release_thread(std::uint64_t thread, VectorClock& clock);
  void acquire(const Warp& warp, Lanes lanes, const VectorClock& clock);

 private:
  using Times = std::array<std::uint32_t, kWarpSize>;

  struct WarpHistory {
    std::uint32_t synchronized = 0;   // When all of its living lanes last met.
    Times fenced{};                   // By lane.
    std::vector<Times> met;           // What each lane knows of each other, once only some have met.
    std::vector<VectorClock> clocks;  // By lane, once one has acquired something.
  };

  void add_followed(const Warp& warp, Lanes lanes, VectorClock& clock) const;

  std::uint64_t first_thread_;
  std::uint32_t now_ = 0;
  std::uint32_t synchronized_ = 0;  // When all of the block's living threads last met.
  bool fenced_ = false;
  VectorClock clock_;  // What all of its threads know.
  std::vector<WarpHistory> warps_;
};

}  // namespace sim::ptx
