#include "ptx/special.hpp"

#include <chrono>

#include "ptx/context.hpp"
#include "ptx/decoder.hpp"

namespace sim::ptx {
namespace {

constexpr std::uint32_t kReservedScratch = 64;

Word nanoseconds(std::chrono::nanoseconds time) { return time.count(); }
const Block& block(const Context& c) { return *c.warp->block; }

// `mode` is the axis.
template <Dim3 (*Get)(const Context&)>
void read_axis(Context& c, const Instruction& in, Lanes lanes) {
  c.broadcast(in.operands[0], lanes, Get(c)[in.mode]);
}

void read_thread_index(Context& c, const Instruction& in, Lanes lanes) {
  Word* row = c.write(in.operands[0]);
  for (unsigned lane : Each{lanes})
    row[lane] = unflatten(c.warp->index * kWarpSize + lane, c.launch.block)[in.mode];
}

Dim3 block_shape(const Context& c) { return c.launch.block; }
Dim3 block_index(const Context& c) { return block(c).index; }
Dim3 grid_shape(const Context& c) { return c.launch.grid; }
Dim3 cluster_index(const Context& c) { return block(c).cluster->index; }
Dim3 cluster_shape(const Context& c) { return c.cluster_shape; }
Dim3 index_in_cluster(const Context& c) { return unflatten(block(c).rank, c.cluster_shape); }
Dim3 cluster_count(const Context& c) {
  const Dim3& grid = c.launch.grid;
  return {grid[0] / c.cluster_shape[0], grid[1] / c.cluster_shape[1], grid[2] / c.cluster_shape[2]};
}

constexpr std::pair<std::string_view, Handler> kVectors[] = {
    {"%tid", read_thread_index},
    {"%ntid", read_axis<block_shape>},
    {"%ctaid", read_axis<block_index>},
    {"%nctaid", read_axis<grid_shape>},
    {"%clusterid", read_axis<cluster_index>},
    {"%nclusterid", read_axis<cluster_count>},
    {"%cluster_ctaid", read_axis<index_in_cluster>},
    {"%cluster_nctaid", read_axis<cluster_shape>},
};

constexpr std::string_view kLaneRegisters =
    "%laneid %lanemask_eq %lanemask_lt %lanemask_le %lanemask_gt %lanemask_ge";

void read_lane(Context& c, const Instruction& in, Lanes lanes) {
  for (unsigned lane : Each{lanes}) {
    const Word below = low_bits(lane);
    const Word choices[] = {lane, below + 1, below, 2 * below + 1, ~(2 * below + 1), ~below};
    c.write(in.operands[0])[lane] = choices[in.mode];
  }
}

// The clocks count nanoseconds, so the processors seem to run at 1 GHz.
Word cycles(Context& c) {
  c.observe(0);
  return nanoseconds(std::chrono::steady_clock::now().time_since_epoch());
}

Word wall_time(Context& c) {
  // Starts from the calendar's time, as the hardware's does, but never steps back with it.
  static const Word kEpoch = nanoseconds(std::chrono::system_clock::now().time_since_epoch()) - cycles(c);
  return kEpoch + cycles(c);
}

Word workspace(const Context& c) { return c.launch.cooperative ? kWorkspaceWindow : 0; }

struct Scalar {
  std::string_view names;
  Word (*get)(Context&);
};

constexpr Scalar kScalars[] = {
    {"%warpid", [](Context& c) -> Word { return c.warp->index; }},
    {"%nwarpid", [](Context&) -> Word { return 64; }},
    {"%smid", [](Context& c) -> Word { return block(c).index[0] % kProcessors; }},
    {"%nsmid", [](Context&) -> Word { return kProcessors; }},
    {"%cluster_ctarank", [](Context& c) -> Word { return block(c).rank; }},
    {"%cluster_nctarank", [](Context& c) -> Word { return volume(c.cluster_shape); }},
    {"%is_explicit_cluster",
     [](Context& c) -> Word {
       return volume(c.launch.cluster) + volume(c.program.kernel_infos[c.launch.kernel].required_cluster) !=
              0;
     }},
    {"%clock %clock64", cycles},
    {"%clock_hi", [](Context& c) { return cycles(c) >> 32; }},
    {"%globaltimer %globaltimer_lo", wall_time},
    {"%globaltimer_hi", [](Context& c) { return wall_time(c) >> 32; }},
    {"%envreg1", [](Context& c) { return workspace(c) >> 32; }},
    {"%envreg2", [](Context& c) { return workspace(c) & kWindowMask; }},
    {"%dynamic_smem_size", [](Context& c) -> Word { return c.launch.dynamic_shared_bytes; }},
    {"%total_smem_size",
     [](Context& c) -> Word {
       return align_up(
           c.program.kernel_infos[c.launch.kernel].static_shared_bytes + c.launch.dynamic_shared_bytes, 128);
     }},
    {"%reserved_smem_offset_begin %reserved_smem_offset_0", [](Context&) -> Word { return 0; }},
    {"%reserved_smem_offset_1", [](Context&) -> Word { return kReservedScratch; }},
    {"%reserved_smem_offset_end %reserved_smem_offset_cap", [](Context&) -> Word { return kReservedShared; }},
};

void read_scalar(Context& c, const Instruction& in, Lanes lanes) {
  c.broadcast(in.operands[0], lanes, kScalars[in.target].get(c));
}

}  // namespace

std::optional<Instruction> read_special(std::string_view name, Function& reader, std::uint32_t line) {
  if (const std::size_t dot = name.find('.'); dot != name.npos) {
    const auto axis = position_in("x y z", name.substr(dot + 1));
    for (const auto& [vector, handler] : kVectors) {
      if (axis && vector == name.substr(0, dot)) return Instruction{.run = handler, .mode = *axis};
    }
    return std::nullopt;
  }
  if (const auto which = position_in(kLaneRegisters, name))
    return Instruction{.run = read_lane, .mode = *which};
  for (std::uint32_t index = 0; index < std::size(kScalars); ++index) {
    if (!position_in(kScalars[index].names, name)) continue;
    if (name.starts_with("%reserved_smem")) reader.uses_reserved_shared = true;
    return Instruction{.run = read_scalar, .target = index};
  }
  if (name.starts_with("%pm") || name.starts_with("%envreg") ||
      position_in("%gridid %aggr_smem_size %current_graph_exec", name)) {
    unsupported(line, {"unsupported special register '", name, "'"});
  }
  return std::nullopt;
}

}  // namespace sim::ptx
