#include "stream/batch.hpp"

#include <algorithm>
#include <optional>

#include "base/launch_blocking.hpp"
#include "driver/fault.hpp"
#include "stream/batch_timer.hpp"

namespace tenure::detail {
namespace {

using Result = BatchGraphs::Result;
using Verdict = BatchAdmission::Verdict;

// One step gains nothing from a graph.
constexpr std::size_t kShortestChain = 2;

constinit std::atomic<std::uint64_t> g_code_epoch{0};

// Short sequences recur by chance, and a chain for each would not repay its building. The bar is lower for
// one with a fill or a copy, which no shared chain can take.
bool deserves_own_chain(std::span<const BatchStep> steps) {
  return steps.size() >= (std::ranges::all_of(steps, &BatchStep::is_launch) ? 8U : 4U);
}

std::uint64_t key_of(std::span<const BatchStep> steps) {
  std::uint64_t key = 0;
  for (const BatchStep& step : steps) key = mix_hash(key, step.identity());
  return key;
}

}  // namespace

void note_code_changed() noexcept { g_code_epoch.fetch_add(1); }

// A thread that is patching a chain has looked at the epoch already, and the driver may read the kernel that
// a node had before. Work that is still held counts as ended once its context has faulted.
void prepare_batches_for_unload() noexcept {
  note_code_changed();
  issue_all_held_work();
  if (HeldWork* held = HeldWork::get()) held->forget_graphs(/*may_block=*/true);
}

Batch::Batch(Timeline& timeline, CUstream stream)
    : timeline_(timeline),
      context_(*timeline.context()),
      stream_(stream),
      admission_(context_),
      graphs_(context_, counters_) {
  BatchTimer::get().add(timeline_, *this);
}

Batch::~Batch() {
  BatchTimer::get().remove(timeline_);
  if (!is_empty()) (void)timeline_.mark_issued();
  forget_graphs();
}

void Batch::begin(BatchOptions options, bool can_batch) noexcept {
  can_batch_ |= can_batch && !is_launch_blocking();
  ++scopes_;
  promises_ += options.will_flush ? 1 : 0;
}

void Batch::end(BatchOptions options) noexcept {
  promises_ -= options.will_flush ? 1 : 0;
  --scopes_;
}

Verdict Batch::admit(const Operation& operation) {
  if (scopes_ == 0 || !operation.rules().may_be_held) return Verdict::direct;
  if (!can_batch_ || (timeline_.is_exposed() && promises_ == 0) || BatchTimer::get().is_stopped()) {
    ++counters_.direct.stream;
    return Verdict::direct;
  }
  forget_changed_code();
  const Verdict verdict = admission_.judge(operation, admitted_memory_);
  if (verdict == Verdict::direct) ++counters_.direct.unsuitable;
  if (verdict == Verdict::first_of_kind) ++counters_.direct.first_of_kind;
  return verdict;
}

void Batch::hold(const Operation& operation) {
  if (steps_.size() == count_) {
    numbers_.resize(count_ + 1);
    steps_.emplace_back();
  }
  steps_[count_].assign(operation, admitted_memory_);
  numbers_[count_++] = timeline_.numbered();
  mark_held();
  if (count_ == 1) BatchTimer::get().note_held();
  ++burst_;
  if (count_ < next_chain_) return;
  issue_first(count_ == kLongestChain ? choose_cut() : count_);
  grow_chains();
}

void Batch::issue_all() noexcept {
  issue_first(count_);
  if (burst_ > kFirstChain) last_burst_ = burst_;
  burst_ = 0;
  next_chain_ = kFirstChain;
}

// The device idles unless the host fills a chain in the time that the one before runs, and a wait begins only
// when the last is full. So chains grow slowly through a burst like the last one. Past its end nothing is
// known, and what counts is to reach the length at which a loop's chains recur.
void Batch::grow_chains() noexcept {
  const std::size_t growth = burst_ < last_burst_ ? std::max<std::size_t>(2, next_chain_ / 5) : next_chain_;
  next_chain_ = std::min(next_chain_ + growth, kLongestChain);
}

// A cut after a fixed count would fall elsewhere in each round of a loop, and so need a chain for each phase.
// This one falls where the last few kernels hash lowest, which is the same place of the loop whenever that is
// in view.
std::size_t Batch::choose_cut() const noexcept {
  constexpr std::size_t kContext = 4;
  std::size_t best = count_;
  std::uint64_t lowest = ~std::uint64_t{0};
  for (std::size_t cut = count_; cut >= count_ / 2; --cut) {
    const std::uint64_t hash = key_of(std::span(steps_).subspan(cut - kContext, kContext));
    if (hash >= lowest) continue;
    lowest = hash;
    best = cut;
  }
  return best;
}

void Batch::issue_first(std::size_t count) noexcept {
  if (count == 0) return;
  const std::span<const BatchStep> steps(steps_.data(), count);
  const CleanupScope cleanup;
  count < kShortestChain ? issue_directly(steps, counters_.direct.too_few) : issue_run(steps);
  // At least half of the steps have gone, so the two ranges do not overlap.
  std::swap_ranges(steps_.begin() + count, steps_.begin() + count_, steps_.begin());
  std::copy(numbers_.begin() + count, numbers_.begin() + count_, numbers_.begin());
  count_ -= count;
  // A stream that batches is never fenced eagerly, so marking its work cannot fail.
  is_empty() ? (void)timeline_.mark_issued() : mark_held();
}

// The best chain has the same kernels in the same order. Failing that, giving every node of a chain another
// kernel is still quicker than direct launches, so each run of launches takes the one chain of its length.
void Batch::issue_run(std::span<const BatchStep> steps) noexcept {
  forget_changed_code();
  has_used_graphs_ = true;
  std::optional<DriverScope> scope;
  try {
    scope.emplace(&context_);
  } catch (const std::exception&) {
    return issue_directly(steps, counters_.direct.refused);
  }
  const Result whole =
      deserves_own_chain(steps) ? graphs_.launch(key_of(steps), steps, stream_) : Result::no_graph;
  if (whole == Result::launched) return;
  if (whole == Result::refused) return issue_directly(steps, counters_.direct.refused);
  while (!steps.empty()) {
    const std::size_t launches = std::ranges::find_if_not(steps, &BatchStep::is_launch) - steps.begin();
    const auto part = steps.first(std::max<std::size_t>(launches, 1));
    if (const Result result =
            launches < kShortestChain ? Result::no_graph : graphs_.launch(launches, part, stream_);
        result != Result::launched)
      issue_directly(part, result == Result::refused ? counters_.direct.refused : counters_.direct.no_graph);
    steps = steps.subspan(part.size());
  }
}

void Batch::issue_directly(std::span<const BatchStep> steps, std::uint64_t& reason) noexcept {
  for (const BatchStep& step : steps) {
    try {
      if (!context_.recently_alive()) return;
      step.issue_directly(context_, stream_);
    } catch (...) {
      note_failure();
    }
    ++reason;
  }
}

// A kernel's fault fails every later call too, and the user hears of it from one of those. So that the next
// launch can be that one, it goes directly.
void Batch::note_failure() noexcept {
  admission_.clear();
  try {
    throw;
  } catch (const CudaError& error) {
    const auto code = static_cast<CUresult>(error.code());
    if (context_.is_faulted_with(code)) return note_unraised(code);
  } catch (...) {  // NOLINT(bugprone-empty-catch): it is kept below.
  }
  if (!failure_ && !context_.known_lost()) failure_ = std::current_exception();
}

void Batch::report_to(DeferredWarning& warning) noexcept {
  if (failure_) [[unlikely]] {
    warning.doing = "issuing an operation that batching had held back";
    warning.failure = std::exchange(failure_, nullptr);
  } else if (graphs_.failure) [[unlikely]] {
    warning.doing = "releasing a graph that batching had made";
    warning.failure = std::exchange(graphs_.failure, nullptr);
  }
}

// A kernel's handle may be given to another once its code is unloaded.
void Batch::forget_changed_code() noexcept {
  const std::uint64_t epoch = g_code_epoch.load(std::memory_order_acquire);
  if (std::exchange(code_epoch_, epoch) == epoch) [[likely]]
    return;
  admission_.clear();
  forget_graphs();
}

void Batch::forget_graphs_if_unused() noexcept {
  if (!std::exchange(has_used_graphs_, false)) forget_graphs();
}

void Batch::forget_graphs() noexcept {
  last_burst_ = 0;
  if (counters_.cached_nodes == 0) return graphs_.clear();
  const CleanupScope cleanup;
  std::optional<DriverScope> scope;
  try {
    scope.emplace(&context_);
  } catch (const CudaError&) {  // NOLINT(bugprone-empty-catch): destroying a graph needs no context.
  }
  graphs_.clear();
}

}  // namespace tenure::detail
