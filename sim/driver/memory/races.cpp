#include "driver/memory/races.hpp"

#include <algorithm>
#include <condition_variable>

#include "driver/memory/checker.hpp"

namespace sim {
namespace {

// More blocks than any launch can get through, and few enough that the threads' numbers never run out.
constexpr std::uint64_t most_blocks = std::uint64_t{1} << 36;

// A point in the order of streams: an operation, and what the host had seen end when it submitted it.
struct Point {
  bool follows(const Stamp& stamp) const { return clock.covers(stamp) || stamp.observed_before(sequence); }

  Clock clock;
  std::uint64_t sequence;
};

struct Run {
  Point point;
  std::uint64_t threads;
  const char* name;
  std::shared_ptr<const ptx::Module> code;  // Null unless it is a kernel.
  ptx::Dim3 grid, block;
};

// One operation has read a flag that another wrote.
struct Signal {
  Point writer;
  Stamp reader;
};

// Guarded by the driver's lock.
struct Runs {
  // By their first thread. A run leaves once all work that is pending or still to come follows it.
  std::map<std::uint64_t, Run> unsettled;
  std::size_t sweep_at = 0;
  std::uint64_t next_thread = ptx::kBlockStride;
  std::vector<Signal> signals;
  std::deque<std::pair<std::uint64_t, std::weak_ptr<Allocation>>> released;  // With their sequence.
};

// First come, first served, or a kernel that spins would starve the work that it waits for.
struct Turns {
  std::mutex mutex;
  std::condition_variable changed;
  std::uint64_t next = 0;
  std::uint64_t serving = 0;
};

Runs& runs() { return immortal<Runs>(); }

void drop_released_shadows() {
  for (auto& released = runs().released; !released.empty() && released.front().first < oldest_pending_task();
       released.pop_front()) {
    if (const auto allocation = released.front().second.lock()) allocation->shadow.reset();
  }
}

void sweep() {
  Runs& all = runs();
  drop_released_shadows();
  if (all.unsettled.size() < all.sweep_at) return;
  const auto settled = [oldest = oldest_pending_task()](const Point& point) {
    return point.clock.own.observed_before(oldest);
  };
  std::erase_if(all.unsettled, [&](const auto& entry) { return settled(entry.second.point); });
  std::erase_if(all.signals, [&](const Signal& signal) { return settled(signal.writer); });
  all.sweep_at = 2 * all.unsettled.size() + 8;
}

// For a thread of a run that is not settled.
const std::pair<const std::uint64_t, Run>& run_of(std::uint64_t thread) {
  return *std::prev(runs().unsettled.upper_bound(thread));
}

bool is_ordered(const Stamp& earlier, const Point& later) {
  const std::vector<Signal>& signals = runs().signals;
  if (signals.empty()) return later.follows(earlier);
  std::vector<const Point*> reached{&later};
  std::vector<bool> used(signals.size());
  while (!reached.empty()) {
    const Point& point = *reached.back();
    reached.pop_back();
    if (point.follows(earlier)) return true;
    for (std::size_t i = 0; i < signals.size(); ++i) {
      if (used[i] || !point.follows(signals[i].reader)) continue;
      used[i] = true;
      reached.push_back(&signals[i].writer);
    }
  }
  return false;
}

const char* kind_of(const ptx::Record& record) {
  constexpr std::array names{"a read",           "a volatile read", "a write",
                             "a volatile write", "an atomic",       "an atomic"};
  return record.time == ptx::kInFlight ? "an asynchronous copy" : names[static_cast<int>(record.kind)];
}

}  // namespace

CheckedWork::CheckedWork(Execution& execution, const char* name, std::shared_ptr<const ptx::Module> code,
                         const ptx::Launch& launch)
    : execution_(execution) {
  {
    const std::lock_guard lock(driver_lock());
    sweep();
    first_thread = runs().next_thread;
    threads = std::min(ptx::volume(launch.grid), most_blocks) * ptx::kBlockStride;
    runs().next_thread += threads;
    runs().unsettled.emplace(first_thread, Run{{execution.clock, execution.sequence},
                                               threads,
                                               name,
                                               std::move(code),
                                               launch.grid,
                                               launch.block});
  }
  resume();
}

void CheckedWork::pause() {
  Turns& turns = immortal<Turns>();
  const std::lock_guard lock(turns.mutex);
  ++turns.serving;
  turns.changed.notify_all();
}

void CheckedWork::resume() {
  Turns& turns = immortal<Turns>();
  std::unique_lock lock(turns.mutex);
  turns.changed.wait(lock, [&, ticket = turns.next++] { return turns.serving == ticket; });
}

CheckedWork::Verdict CheckedWork::judge(std::uint64_t thread) {
  const std::lock_guard lock(driver_lock());
  const auto& unsettled = runs().unsettled;
  const auto next = unsettled.upper_bound(thread);
  const auto* before = next == unsettled.begin() ? nullptr : &*std::prev(next);
  if (const std::uint64_t gap = before ? before->first + before->second.threads : 0; thread >= gap)
    return {gap, (next == unsettled.end() ? runs().next_thread : next->first) - gap, true};
  return {before->first, before->second.threads,
          is_ordered(before->second.point.clock.own, run_of(first_thread).second.point)};
}

void CheckedWork::order_after(std::uint64_t thread) {
  const std::lock_guard lock(driver_lock());
  runs().signals.push_back({run_of(thread).second.point, execution_.clock.own});
}

bool CheckedWork::access(const ptx::Region& region, std::uint64_t address, std::size_t size,
                         ptx::AccessKind kind, const std::byte* new_value) {
  if (!region.shadow) return true;
  const ptx::Record record{.thread = first_thread, .kind = kind};
  const auto finding =
      region.shadow->access({*this, nullptr, record, address, size, region.host + (address - region.begin),
                             new_value, false, kind == ptx::AccessKind::strong_read});
  if (finding) report(*finding, record, {});
  return !finding;
}

bool CheckedWork::copy(const ptx::Region& source, std::uint64_t from, const ptx::Region& target,
                       std::uint64_t to, std::size_t size) {
  const auto* values = reinterpret_cast<const std::byte*>(address_of(source.host) + from - source.begin);
  const auto unwritten = source.shadow && target.shadow ? source.shadow->unwritten({from, size})
                                                        : std::vector<ptx::Shadow::Range>{};
  if (!access(source, from, size, ptx::AccessKind::read) ||
      !access(target, to, size, ptx::AccessKind::write, values))
    return false;
  for (const ptx::Shadow::Range& range : unwritten)
    target.shadow->mark_unwritten({range.address - from + to, range.size});
  return true;
}

std::string CheckedWork::name_thread(const ptx::Record& record) {
  const std::lock_guard lock(driver_lock());
  const auto& [first, run] = run_of(record.thread);
  std::string name = text(run.name, " on ", run.point.clock.own.timeline->name);
  if (!run.code) return name;
  const std::uint64_t thread = record.thread - first;
  return text(name, " (",
              run.code->name_thread(record.line, ptx::unflatten(thread / ptx::kBlockStride, run.grid),
                                    ptx::unflatten(thread % ptx::kBlockStride, run.block)),
              ")");
}

void CheckedWork::report(const std::string& finding) {
  const std::lock_guard lock(driver_lock());
  sim::report(execution_.device, finding);
}

void CheckedWork::report(const ptx::Finding& finding, const ptx::Record& access, const std::string& place) {
  std::string where = place;
  if (where.empty()) {
    const std::lock_guard lock(driver_lock());
    const Allocation* allocation = allocation_as_of(finding.address, execution_.sequence);
    where = allocation ? text("byte ", finding.address - allocation->begin, " of ", name_of(*allocation))
                       : text(Hex{finding.address});
  }
  const std::string later = text(kind_of(access), " by ", name_thread(access));
  const ptx::Record& earlier = finding.earlier;
  if (!earlier.thread)
    return report(text("read of unwritten memory: nothing wrote ", where, " before ", later));
  report(text(owns(earlier.thread) ? "race within a launch" : "race between streams", ": nothing orders ",
              kind_of(earlier), " by ", name_thread(earlier), " and ", later, ", at ", where));
}

ptx::Shadow* shadow_of(Allocation& allocation, Execution& execution) {
  if (!settings().check_races) return nullptr;
  if (!allocation.shadow) {
    const bool all_writes_seen = allocation.pattern || allocation.origin == Allocation::Origin::heap;
    allocation.shadow =
        std::make_shared<ptx::Shadow>(allocation.begin, allocation.capacity(), !all_writes_seen);
  }
  execution.held.insert(allocation.shadow);
  return allocation.shadow.get();
}

void retire_shadow(Allocation& allocation) {
  if (!settings().check_races) return;
  runs().released.emplace_back(next_sequence(), allocation_at(allocation.begin));
  drop_released_shadows();
}

}  // namespace sim
