// The state of running threads. A warp runs one path at a time: the lanes that are at the same place.
#pragma once

#include <bit>

#include "ptx/program.hpp"

namespace sim::ptx {

struct Block;
struct BlockChecks;
struct Cluster;

// For `for (unsigned lane : Each{lanes})`.
struct Each {
  Lanes lanes;
  Each begin() const { return *this; }
  static Each end() { return {0}; }
  unsigned operator*() const { return std::countr_zero(lanes); }
  void operator++() { lanes &= lanes - 1; }
  bool operator==(const Each&) const = default;
};

constexpr Lanes lane_bit(unsigned lane) { return Lanes{1} << lane; }

// The read of unwritten memory that a value comes from; zero for a defined value.
using Origin = std::uint32_t;

// One activation of a function, shared by the lanes that called it together.
struct Frame {
  const Function* function = nullptr;
  std::vector<Word> registers;
  std::vector<Origin> origins;  // Beside the registers. Empty until one has held an undefined value.
  Frame* caller = nullptr;
  const Call* call = nullptr;  // The caller's side of the parameters.
  std::uint32_t return_pc = 0;
  std::uint32_t depth = 0;
  Lanes lanes = 0;  // Those that have not left. The frame is recycled at zero.

  Word* row(Operand operand) { return &registers[std::size_t{operand} * kWarpSize]; }
  Origin origin(Operand operand, unsigned lane) const {
    return origins.empty() || operand & kConstant ? 0 : origins[std::size_t{operand} * kWarpSize + lane];
  }
  void set_origin(Operand operand, unsigned lane, Origin origin) {
    if (operand == kSink || (origin == 0 && origins.empty())) return;
    origins.resize(registers.size());
    origins[std::size_t{operand} * kWarpSize + lane] = origin;
  }
};

struct Path {
  enum State : std::uint8_t {
    ready,
    yielded,     // Ready at the warp's next turn.
    collective,  // Waits for the other lanes of its member mask.
    gathering,   // At a block's barrier, and waits for the rest of its warp.
    barrier,     // Counted at a block's barrier.
    cluster,     // Waits at the cluster's barrier.
  };
  Frame* frame = nullptr;
  std::uint32_t pc = 0;  // The next instruction, so a waiting path waits at pc - 1.
  Lanes lanes = 0;
  State state = ready;
  std::uint8_t barrier_id = 0;

  const Instruction& waits_at() const { return frame->function->code[pc - 1]; }
};

struct Warp {
  Block* block = nullptr;
  std::uint32_t index = 0;
  Lanes live = 0;
  Lanes cluster_arrived = 0;
  bool started = false;
  std::vector<Path> paths;  // Together with the running path, they hold each live lane once.
  std::array<std::vector<std::byte>, kWarpSize> stacks;

  // Merges with a path that is at the same place.
  void add(Path path);
  // Removes the deepest and earliest ready path. Running that one first lets diverged lanes meet again.
  std::optional<Path> take_ready();
  Lanes lanes_in(Path::State state) const;
  // Makes ready those of `lanes` that are in `state`.
  void wake(Path::State state, Lanes lanes = ~Lanes{0});
};

struct Barrier {
  std::uint32_t arrived = 0;   // Warps.
  std::uint32_t expected = 0;  // Warps; zero for all that are live.
  std::uint32_t threads = 0;   // Those that take part in a reduction,
  std::uint32_t votes = 0;     // and those of them with a true predicate.
};

struct Block {
  Cluster* cluster = nullptr;
  Dim3 index{};
  std::uint32_t rank = 0;
  std::uint32_t live_warps = 0;
  std::vector<Warp> warps;
  std::vector<std::byte> shared;
  std::array<Barrier, 16> barriers;
  BlockChecks* checks = nullptr;  // With the race checks on.
};

// A launch without clusters has one block in each.
struct Cluster {
  Dim3 index{};
  std::vector<Block> blocks;
  std::uint32_t live_threads = 0;
  std::uint32_t arrived_threads = 0;
};

}  // namespace sim::ptx
