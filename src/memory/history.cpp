#include "memory/history.hpp"

#include <algorithm>
#include <deque>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "base/interpreter.hpp"
#include "base/tracing.hpp"
#include "driver/calling_thread.hpp"
#include "memory/ledger.hpp"
#include "tenure/error.hpp"
#include "tenure/memory_history.hpp"

namespace tenure {
namespace detail {
namespace {

using Change = History::Step::Change;

// Past this many, the oldest steps are forgotten.
constexpr std::size_t kMaxSteps = 200'000;
// A change of the sums that follows a step this closely is counted as a part of it.
constexpr auto kSameStep = std::chrono::milliseconds(1);

struct Span {
  History::Holder holder;
  std::uint64_t number;  // In the order of their beginnings.
};

struct Entry {
  History::Step step;
  std::shared_ptr<const Span> span;
};

struct Log {
  void add(Change change, std::shared_ptr<const Span> span) {
    const MemoryStats sums = Ledger::stats();
    if (entries.size() == kMaxSteps) entries.pop_front();
    entries.push_back({{Clock::now(), change, 0, sums.parked, sums.cached, sums.reserved}, std::move(span)});
  }
  // A buffer gets its name after it is allocated.
  void read_names() {
    for (const auto& [resource, span] : live) span->holder.name = resource->name();
  }
  void mark_peak() {
    peak_bytes = live_bytes;
    last_before_peak = spans;
    gone_since_peak.clear();
  }

  std::mutex mutex;  // Guards the rest. Only the mutex of the buffers' names is taken under it.
  std::deque<Entry> entries;
  std::unordered_map<const Resource*, std::shared_ptr<Span>> live;
  std::uint64_t spans = 0;
  std::size_t live_bytes = 0;
  // What was live at the peak is what began before it, and either is live still or is listed here.
  std::size_t peak_bytes = 0;
  std::uint64_t last_before_peak = 0;
  std::vector<std::shared_ptr<const Span>> gone_since_peak;
};

void require_tracing() {
  if (phase() == Phase::forked) throw_cuda_unusable();
  if (!is_tracing())
    throw Error("memory has no history while tracing is off: start the process with TENURE_TRACE=1");
}

ResourceInfo describe(const Span& span) {
  const History::Holder& holder = span.holder;
  return {.id = span.number,
          .kind = holder.kind,
          .name = holder.name,
          .bytes = holder.bytes,
          .origin = holder.origin != nullptr ? holder.origin : "",
          .frames = frames_of(holder.origin)};
}

}  // namespace

void History::note_live(Resource& resource) noexcept {
  const Holder holder{resource.kind(), {}, interpreter().origin(), resource.footprint().bytes};
  auto& log = immortal<Log>();
  const std::lock_guard lock(log.mutex);
  const auto span = std::make_shared<Span>(holder, ++log.spans);
  log.live[&resource] = span;
  log.live_bytes += holder.bytes;
  if (log.live_bytes > log.peak_bytes) log.mark_peak();
  log.add(Change::came, span);
}

void History::note_dropped(Resource& resource) noexcept {
  auto& log = immortal<Log>();
  const std::lock_guard lock(log.mutex);
  const auto entry = log.live.extract(&resource);
  if (!entry) return;
  const std::shared_ptr<Span>& span = entry.mapped();
  span->holder.name = resource.name();
  log.live_bytes -= span->holder.bytes;
  if (span->number <= log.last_before_peak) log.gone_since_peak.push_back(span);
  log.add(Change::went, span);
}

void History::note_sums() noexcept {
  auto& log = immortal<Log>();
  const std::lock_guard lock(log.mutex);
  if (log.entries.empty() || Clock::now() - log.entries.back().step.time > kSameStep)
    return log.add(Change::none, nullptr);
  const MemoryStats sums = Ledger::stats();
  Step& step = log.entries.back().step;
  step = {step.time, step.change, 0, sums.parked, sums.cached, sums.reserved};
}

void History::reset_peak() noexcept {
  auto& log = immortal<Log>();
  const std::lock_guard lock(log.mutex);
  log.mark_peak();
}

History::Copy History::copy() {
  require_tracing();
  Copy copy;
  std::unordered_map<const Span*, std::size_t> indices;
  const auto index_of = [&](const Span& span) {
    const auto [entry, is_new] = indices.try_emplace(&span, copy.holders.size());
    if (is_new) copy.holders.push_back(span.holder);
    return entry->second;
  };
  auto& log = immortal<Log>();
  const std::lock_guard lock(log.mutex);
  log.read_names();
  log.add(Change::none, nullptr);
  for (const auto& [resource, span] : log.live) copy.live.push_back(index_of(*span));
  for (const Entry& entry : log.entries)
    copy.steps.emplace_back(entry.step).holder = entry.span ? index_of(*entry.span) : 0;
  return copy;
}

std::vector<ResourceInfo> History::at_peak() {
  require_tracing();
  std::vector<ResourceInfo> infos;
  {
    auto& log = immortal<Log>();
    const std::lock_guard lock(log.mutex);
    log.read_names();
    for (const auto& span : log.gone_since_peak) infos.push_back(describe(*span));
    for (const auto& [resource, span] : log.live) {
      if (span->number <= log.last_before_peak) infos.push_back(describe(*span));
    }
  }
  std::ranges::sort(infos, [](const ResourceInfo& left, const ResourceInfo& right) {
    return std::tie(right.bytes, left.id) < std::tie(left.bytes, right.id);
  });
  return infos;
}

}  // namespace detail

std::vector<ResourceInfo> report_at_peak() { return detail::History::at_peak(); }

}  // namespace tenure
