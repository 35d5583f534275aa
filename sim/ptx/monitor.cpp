#include "ptx/monitor.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "ptx/memory.hpp"

namespace sim::ptx {
namespace {

// A flag may be written whole and read by halves.
Word signal_key(Word address) { return address / 8; }

void complete(const BlockChecks::Copy& copy) {
  copy.target->shared.complete(copy.range.address, copy.range.size, copy.thread, copy.issuer->history.now());
}

Lanes waiting_at(const Warp& warp, std::size_t id) {
  Lanes lanes = 0;
  for (const Path& path : warp.paths)
    lanes |= path.state == Path::barrier && path.barrier_id == id ? path.lanes : 0;
  return lanes;
}

}  // namespace

void Monitor::start(Block& block) {
  const Dim3& grid = context_.launch.grid;
  const std::uint64_t number =
      block.index[0] + grid[0] * (block.index[1] + std::uint64_t{grid[1]} * block.index[2]);
  std::unique_ptr<BlockChecks>& checks = blocks_[&block];
  checks = std::make_unique<BlockChecks>(BlockChecks{
      {work_.first_thread + number * kBlockStride, block.warps.size()}, {0, block.shared.size(), false}});
  block.checks = checks.get();
}

bool Monitor::follows_otherwise(const Record& earlier) const {
  return history().follows(*context_.warp, position.thread % kWarpSize, earlier);
}

Record Monitor::record(unsigned lane, AccessKind kind) const {
  return {history().number_of(*context_.warp, lane), history().now(), context_.instruction().line, 0, kind};
}

Monitor::Target Monitor::target_of(Space space, Word address, bool write) {
  if (space == Space::generic) {
    space = space_of(address);
    address -= window_of(space);
  }
  if (space == Space::local || space == Space::parameter) return {nullptr, address};
  if (space == Space::shared) {
    const Word remote = address >> kRankShift;
    BlockChecks& block = remote == 0 ? checks() : *context_.warp->block->cluster->blocks[remote - 1].checks;
    return {&block.shared, address & low_bits(kRankShift), &block};
  }
  if ((address & ~kWindowMask) == kWorkspaceWindow) return {&workspace_, address};
  return {context_.regions[write].front().shadow, address};
}

BlockChecks::Signal& Monitor::signal_at(const Target& target) {
  return (target.block ? target.block->signals : signals_)[signal_key(target.address)];
}

bool Monitor::check(const Target& target, const CheckedAccess& access, unsigned lane) {
  history().locate(*context_.warp, lane, position);
  const std::optional<Finding> finding = target.shadow->access(access);
  const bool reads = access.record.kind == AccessKind::read || access.record.kind == AccessKind::strong_read;
  if (target.block && !reads && !target.block->undefined.empty()) {
    auto& stored = target.block->undefined;
    stored.erase(stored.lower_bound(access.address), stored.lower_bound(access.address + access.size));
  }
  if (!finding) return true;
  if (target.block && finding->earlier.thread == 0) {
    // Cooperative groups keep their barriers in the reserved part, and use whatever they find there.
    if (target.address < kReservedShared) return true;
    if (reads) return false;
  }
  work_.report(*finding, access.record, target.block ? name_shared(context_, finding->address) : "");
  stop(Fault::Kind::cancelled, lane, "reported");
}

bool Monitor::load(const Instruction& in, bool strong, Word address, unsigned lane) {
  const Target target = target_of(in.space, address, false);
  if (!target.shadow) return false;
  const std::size_t size = std::size_t{in.type.bytes()} * in.count;
  const Record access = record(lane, strong ? AccessKind::strong_read : AccessKind::read);
  const bool written =
      strong ? check_strong(target, access.kind, size, lane, true)
             : check(target, {work_, this, access, target.address, size, nullptr, nullptr, true}, lane);
  if (target.block && (!written || !target.block->undefined.empty())) {
    undefined.load(*target.block, target.address, lane, written ? std::nullopt : std::optional(access));
    return false;
  }
  return !strong && !position.has_other_order;
}

void Monitor::store(const Instruction& in, bool strong, Word address, unsigned lane, const std::byte* place) {
  const Target target = target_of(in.space, address, true);
  if (!target.shadow) return;
  const std::size_t element = in.type.bytes();
  const std::size_t size = element * in.count;
  if (strong) {
    check_strong(target, AccessKind::strong_write, size, lane, false);
  } else {
    // Each element is copied as a whole word, whose excess the next one overwrites.
    std::byte value[32 + sizeof(Word)];
    for (std::size_t i = 0; i < in.count; ++i)
      std::memcpy(value + i * element, &context_.read(in.operands[1 + i])[lane], sizeof(Word));
    check(target, {work_, this, record(lane, AccessKind::write), target.address, size, place, value}, lane);
  }
  if (!context_.frame->origins.empty()) undefined.store(target.block, target.address, lane);
}

void Monitor::read(Space space, Word address, std::size_t size, unsigned lane) {
  const Target target = target_of(space, address, false);
  if (target.shadow)
    check(target, {work_, this, record(lane), target.address, size, nullptr, nullptr, true}, lane);
}

void Monitor::write(Space space, Word address, std::size_t size, unsigned lane, const std::byte* place,
                    const std::byte* new_value) {
  const Target target = target_of(space, address, true);
  if (!target.shadow) return;
  check(target, {work_, this, record(lane, AccessKind::write), target.address, size, place, new_value}, lane);
}

void Monitor::atomic(AccessKind kind, Space space, Word address, std::size_t size, unsigned lane,
                     bool acquires) {
  const Target target = target_of(space, address, true);
  if (target.shadow) check_strong(target, kind, size, lane, acquires);
}

bool Monitor::check_strong(const Target& target, AccessKind kind, std::size_t size, unsigned lane,
                           bool acquires) {
  const Warp& warp = *context_.warp;
  auto& signals = target.block ? target.block->signals : signals_;
  const auto signal = acquires ? signals.find(signal_key(target.address)) : signals.end();
  const bool was_released = signal != signals.end();
  if (was_released) history().acquire(warp, lane_bit(lane), signal->second.clock);
  const bool needs_value = kind != AccessKind::strong_write;
  const bool written = check(target,
                             {work_, this, record(lane, kind), target.address, size, nullptr, nullptr,
                              needs_value, acquires, was_released},
                             lane);
  if (kind == AccessKind::strong_read) return written;
  VectorClock released;
  if (context_.instruction().releases) {
    history().release(warp, lane_bit(lane), released);
  } else {
    history().release_fenced(warp, lane, released);
  }
  if (released) signal_at(target).clock.merge(released);
  return written;
}

void Monitor::report_divergence(const Record& waiter, std::string_view deed, const Record& other) {
  work_.report("divergent barrier: " + work_.name_thread(waiter) + " waits at a barrier, but " +
               work_.name_thread(other) + std::string(deed));
  stop(Fault::Kind::cancelled, 0, "reported");
}

// Threads that return early need not come to a barrier. But if those that waited go on to a store which the
// absent ones ran too, then the absent ones did not return: they went around the barrier.
void Monitor::begin_store(const Instruction& in, Lanes lanes) {
  BlockChecks::Store& store = checks().stores[&in];
  if (store.skipper != 0)
    report_divergence(store.skipped_barrier, " has gone past it", {.thread = store.skipper, .line = in.line});
  store.lanes[context_.warp->index] |= lanes;
}

void Monitor::note_skippers(const Block& block, const Path& waiting, const Record& waiter) {
  const Instruction* last = &waiting.frame->function->code.back();
  for (auto& [in, store] : checks().stores) {
    const auto has_living = [&, &store = store](const Warp& warp) {
      return store.lanes[warp.index] & warp.live;
    };
    if (store.skipper != 0 || std::less{}(in, &waiting.waits_at()) || std::less{}(last, in) ||
        std::ranges::any_of(block.warps, has_living)) {
      continue;
    }
    const auto lanes = std::ranges::find_if(store.lanes, std::identity{});
    store.skipper = history().number_of(block.warps[lanes - store.lanes.begin()], *Each{*lanes});
    store.skipped_barrier = waiter;
  }
}

void Monitor::arrive(std::size_t id, bool partial) {
  const Warp& warp = *context_.warp;
  BlockChecks::Arrivals& arrivals = checks().barriers[id];
  if (partial) return history().release(warp, warp.live, arrivals.clock);
  for (const Path& path : warp.paths) {
    const Instruction& in = path.waits_at();
    if (!in.aligned) continue;
    const Record waiter{.thread = history().number_of(warp, *Each{path.lanes}), .line = in.line};
    if (!arrivals.instruction) {
      arrivals.instruction = &in;
      arrivals.first = waiter;
    }
    if (arrivals.instruction != &in) report_divergence(arrivals.first, " waits at another", waiter);
  }
}

void Monitor::open_barrier(std::size_t id) {
  const Block& block = *context_.warp->block;
  const BlockChecks::Arrivals arrivals = std::exchange(checks().barriers[id], {});
  if (!std::ranges::all_of(block.warps,
                           [&](const Warp& warp) { return waiting_at(warp, id) == warp.live; })) {
    for (const Warp& warp : block.warps) history().acquire(warp, waiting_at(warp, id), arrivals.clock);
    return;
  }
  history().synchronize_block();
  if (!arrivals.instruction) return;
  const Warp& first = block.warps[arrivals.first.thread % kBlockStride / kWarpSize];
  note_skippers(block, first.paths.front(), arrivals.first);
}

void Monitor::arrive_in_cluster(Lanes lanes) {
  history().release(*context_.warp, lanes, context_.warp->block->cluster->blocks[0].checks->cluster_arrivals);
}

void Monitor::open_cluster_barrier() {
  BlockChecks& first = *context_.warp->block->cluster->blocks[0].checks;
  first.cluster_phase = first.cluster_arrivals;
}

void Monitor::pass_cluster_barrier(const Warp& warp, Lanes lanes) {
  warp.block->checks->history.acquire(warp, lanes, warp.block->cluster->blocks[0].checks->cluster_phase);
}

void Monitor::copy_to_shared(Word address, std::size_t size, unsigned lane, const std::byte* place,
                             const std::byte* new_value, std::optional<Word> mbarrier) {
  const Target target = target_of(Space::shared, address, true);
  Record access = record(lane, AccessKind::write);
  access.time = kInFlight;
  check(target, {work_, this, access, target.address, size, place, new_value}, lane);
  BlockChecks::Copy copy{target.block, &checks(), access.thread, {target.address, size}, 0};
  if (mbarrier) return signal_at(target_of(Space::shared, *mbarrier, true)).copies.push_back(copy);
  BlockChecks::ThreadCopies& own = checks().copies[access.thread];
  copy.group = own.groups;
  own.pending.push_back(copy);
}

void Monitor::commit_copies(unsigned lane) { ++checks().copies[record(lane).thread].groups; }

void Monitor::wait_for_copies(unsigned lane, Word kept) {
  BlockChecks::ThreadCopies& own = checks().copies[record(lane).thread];
  const auto rest =
      std::ranges::find_if(own.pending, [&](const auto& copy) { return copy.group + kept >= own.groups; });
  std::for_each(own.pending.begin(), rest, complete);
  own.pending.erase(own.pending.begin(), rest);
}

void Monitor::attach_copies(Word mbarrier, unsigned lane) {
  std::vector<BlockChecks::Copy>& pending = checks().copies[record(lane).thread].pending;
  std::vector<BlockChecks::Copy>& copies = signal_at(target_of(Space::shared, mbarrier, true)).copies;
  for (BlockChecks::Copy& copy : pending) {
    if (!std::exchange(copy.attached, true)) copies.push_back(copy);
  }
}

void Monitor::arrive_at_mbarrier(Word mbarrier, unsigned lane) {
  history().release(*context_.warp, lane_bit(lane),
                    signal_at(target_of(Space::shared, mbarrier, true)).clock);
}

void Monitor::pass_mbarrier(Word mbarrier, unsigned lane) {
  BlockChecks::Signal& signal = signal_at(target_of(Space::shared, mbarrier, true));
  for (const BlockChecks::Copy& copy : std::exchange(signal.copies, {})) {
    complete(copy);
    copy.issuer->history.release_thread(copy.thread, signal.clock);
    if (!copy.attached) continue;
    std::erase_if(copy.issuer->copies[copy.thread].pending, [&](const BlockChecks::Copy& other) {
      return other.attached && other.range.address == copy.range.address;
    });
  }
  history().acquire(*context_.warp, lane_bit(lane), signal.clock);
}

}  // namespace sim::ptx
