// Note [Batching]
// A launch costs the host several microseconds in the driver, and a node of a graph less than one. So a
// stream that batches numbers and stamps a launch as ever, but holds it back. Once it has enough, or anything
// could see the difference, it issues what it holds as chains of nodes (batch_graphs.hpp). Nothing is
// predicted: each node is patched to the real bytes of its launch before its chain runs. A background thread
// issues what has been held for too long (batch_timer.hpp).
#pragma once

#include <atomic>
#include <exception>

#include "base/warning.hpp"
#include "stream/batch_admission.hpp"
#include "stream/batch_graphs.hpp"

namespace tenure::detail {

// What one stream holds back. It is a part of the stream's queue, and every call but end() needs the
// submission mutex.
class Batch {
 public:
  Batch(Timeline& timeline, CUstream stream);
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  // What is still held is dropped, which happens only once the context has faulted or is lost.
  ~Batch();

  // The stream batches while it has more begin() calls behind it than end() calls. Without `can_batch`,
  // it only counts its operations as direct.
  void begin(BatchOptions options, bool can_batch) noexcept;
  void end(BatchOptions options) noexcept;

  // Whether the operation may be held. If not, it is counted as direct.
  BatchAdmission::Verdict admit(const Operation& operation);
  void note_accepted(const op::Launch& launch) noexcept { admission_.note_accepted(launch); }
  // Holds the operation that has the timeline's latest number, and issues a chain if there is enough for one.
  void hold(const Operation& operation);
  void issue_all() noexcept;
  bool is_empty() const noexcept { return count_ == 0; }
  // Tells the timeline that all it has numbered is in order, though the driver lacks what is held.
  void mark_held() noexcept { timeline_.mark_held(numbers_.front() - 1); }
  void forget_graphs() noexcept;
  // Forgets the graphs unless one has been asked for since the last call.
  void forget_graphs_if_unused() noexcept;

  // Hands over a failure that no call can raise: that of a held operation, or of destroying a graph.
  void report_to(DeferredWarning& warning) noexcept;
  const BatchCounters& counters() const noexcept { return counters_; }

 private:
  // The device may be idle once all has been issued. So the next chain is short, and each runs while the host
  // fills a longer one.
  static constexpr std::size_t kFirstChain = 4;
  static constexpr std::size_t kLongestChain = 64;

  void forget_changed_code() noexcept;
  void grow_chains() noexcept;
  std::size_t choose_cut() const noexcept;
  void issue_first(std::size_t count) noexcept;
  void issue_run(std::span<const BatchStep> steps) noexcept;
  void issue_directly(std::span<const BatchStep> steps, std::uint64_t& reason) noexcept;
  void note_failure() noexcept;

  Timeline& timeline_;
  ContextState& context_;
  CUstream const stream_;
  bool can_batch_ = false;
  std::atomic<std::size_t> scopes_{0};
  std::atomic<std::size_t> promises_{0};  // How many of the scopes have BatchOptions::will_flush.
  std::uint64_t code_epoch_ = 0;
  std::uint64_t admitted_memory_ = 0;  // What admit() has found for hold(). See BatchStep::assign().
  bool has_used_graphs_ = false;
  std::size_t next_chain_ = kFirstChain;  // How many steps are held before some are issued.
  std::size_t burst_ = 0;                 // How many steps have been held since all were last issued.
  std::size_t last_burst_ = 0;            // The length of the last burst that had several chains.

  // The first count_ of each are held. The steps past those keep their memory for reuse.
  std::size_t count_ = 0;
  std::vector<BatchStep> steps_;
  std::vector<std::uint64_t> numbers_;

  BatchCounters counters_;
  BatchAdmission admission_;
  BatchGraphs graphs_;
  std::exception_ptr failure_;
};

// Makes every stream forget the launches that the driver has accepted, and its graphs, before it next holds
// or issues anything. Call it after a kernel's attribute has changed.
void note_code_changed() noexcept;
// Returns once no batch refers to dead code. Call it under no lock.
void prepare_batches_for_unload() noexcept;

}  // namespace tenure::detail
