// The barriers of a block and of a cluster. As on the hardware, a block's barriers count whole warps.
#include <utility>

#include "ptx/decoder.hpp"
#include "ptx/monitor.hpp"
#include "ptx/scheduler.hpp"

namespace sim::ptx {
namespace {

// A block barrier's operands are its result, its number, its count of threads, and a predicate.
enum Operation : std::uint8_t { kCount, kAll, kAny, kSync, kArrive };

Word operand_of(const Context& context, const Path& path, std::size_t index, unsigned lane) {
  return kB32.trim(context.read(*path.frame, path.waits_at().operands[index])[lane]);
}

void gather(Context& context, const Instruction& in, Lanes lanes) {
  const unsigned lane = *Each{lanes};
  const Word id = kB32.trim(context.read(in.operands[1])[lane]);
  if (id >= context.warp->block->barriers.size())
    stop(Fault::Kind::illegal_instruction, lane, "no such barrier");
  if (context.read(in.operands[2])[lane] % kWarpSize != 0) {
    stop(Fault::Kind::illegal_instruction, lane, "a barrier's count of threads is no multiple of 32");
  }
  context.warp->add({context.frame, context.pc, lanes, Path::gathering, static_cast<std::uint8_t>(id)});
  settle_barriers(context);
}

void count_warp(Context& context, Warp& warp) {
  if (warp.live == 0 || warp.lanes_in(Path::gathering) != warp.live) return;
  const std::uint8_t id = warp.paths[0].barrier_id;
  for (const Path& path : warp.paths) {
    if (path.barrier_id != id) return;
  }
  Barrier& barrier = warp.block->barriers[id];
  ++barrier.arrived;
  barrier.expected = operand_of(context, warp.paths[0], 2, *Each{warp.paths[0].lanes}) / kWarpSize;
  if (context.monitor) context.monitor->arrive(id, barrier.expected != 0);
  for (Path& path : warp.paths) {
    const std::uint8_t operation = path.waits_at().mode;
    if (operation != kArrive) path.state = Path::barrier;
    if (operation >= kSync) continue;
    barrier.threads += std::popcount(path.lanes);
    for (unsigned lane : Each{path.lanes}) barrier.votes += operand_of(context, path, 3, lane) & 1;
  }
  warp.wake(Path::gathering);
}

void release(Block& block, std::size_t id) {
  const Barrier barrier = std::exchange(block.barriers[id], {});
  const Word results[] = {barrier.votes, barrier.votes == barrier.threads, barrier.votes != 0};
  for (Warp& warp : block.warps) {
    Lanes released = 0;
    for (const Path& path : warp.paths) {
      if (path.state != Path::barrier || path.barrier_id != id) continue;
      released |= path.lanes;
      const Instruction& in = path.waits_at();
      if (in.mode >= kSync) continue;
      for (unsigned lane : Each{path.lanes}) path.frame->row(in.operands[0])[lane] = results[in.mode];
    }
    warp.wake(Path::barrier, released);
  }
}

void cluster_arrive(Context& context, const Instruction&, Lanes lanes) {
  Warp& warp = *context.warp;
  if (const Lanes again = lanes & warp.cluster_arrived) {
    stop(Fault::Kind::illegal_instruction, *Each{again},
         "a second arrival in one phase of the cluster's barrier");
  }
  if (context.monitor) context.monitor->arrive_in_cluster(lanes);
  warp.cluster_arrived |= lanes;
  warp.block->cluster->arrived_threads += std::popcount(lanes);
  context.proceed(lanes, Path::ready);
  settle_barriers(context);
}

void cluster_wait(Context& context, const Instruction&, Lanes lanes) {
  if (context.monitor)
    context.monitor->pass_cluster_barrier(*context.warp, lanes & ~context.warp->cluster_arrived);
  context.proceed(lanes & context.warp->cluster_arrived, Path::cluster);
  context.proceed(lanes & ~context.warp->cluster_arrived, Path::ready);
}

void decode_barrier(Decoder& d) {
  Instruction& in = d.in;
  if (d.flag("warp")) return decode_warp_sync(d);
  in.diverts = true;
  in.aligned = d.flag("aligned") || d.name() == "bar";
  if (d.flag("cluster")) {
    const bool waits = d.choice("arrive wait") != 0;
    d.flag(waits ? "acquire" : "release relaxed");
    in.run = waits ? cluster_wait : cluster_arrive;
    return;
  }
  in.run = gather;
  d.flag("cta");
  const bool reduces = d.flag("red");
  in.mode = reduces ? d.choice("popc and or") : kSync + d.choice("sync arrive");
  if (reduces) {
    d.destination(d.type(in.mode == kCount ? "u32" : "pred"));
  } else {
    in.operands.push_back(kSink);
  }
  d.source(kB32);
  if (in.mode == kArrive || d.remaining() > (reduces ? 1 : 0)) {
    d.source(kB32);
  } else {
    d.constant(0);
  }
  if (reduces) d.source(kPred);
}

constexpr Rule kRules[] = {{"bar barrier", decode_barrier}};

}  // namespace

void settle_barriers(Context& context) {
  Block& block = *context.warp->block;
  count_warp(context, *context.warp);
  for (std::size_t id = 0; id < block.barriers.size(); ++id) {
    const Barrier& barrier = block.barriers[id];
    if (barrier.arrived != 0 &&
        barrier.arrived >= (barrier.expected != 0 ? barrier.expected : block.live_warps)) {
      if (context.monitor) context.monitor->open_barrier(id);
      release(block, id);
    }
  }
  Cluster& cluster = *block.cluster;
  if (cluster.arrived_threads == 0 || cluster.arrived_threads != cluster.live_threads) return;
  cluster.arrived_threads = 0;
  if (context.monitor) context.monitor->open_cluster_barrier();
  for (Block& member : cluster.blocks) {
    for (Warp& warp : member.warps) {
      warp.cluster_arrived = 0;
      if (context.monitor) context.monitor->pass_cluster_barrier(warp, warp.lanes_in(Path::cluster));
      warp.wake(Path::cluster);
    }
  }
}

Rules barrier_rules() { return kRules; }

}  // namespace sim::ptx
