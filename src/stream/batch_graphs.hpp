#pragma once

#include <exception>
#include <list>
#include <span>
#include <unordered_map>

#include "driver/context_state.hpp"
#include "stream/batch_step.hpp"
#include "tenure/stream_batch.hpp"

namespace tenure::detail {

// The graphs that one stream remembers. Each is a straight chain of nodes, which is patched to do what a run
// of steps does and then launched. A chain keeps nothing alive. Every call needs a DriverScope.
class BatchGraphs {
 public:
  enum class Result : std::uint8_t { launched, no_graph, refused };

  BatchGraphs(ContextState& context, BatchCounters& counters) noexcept
      : context_(context), counters_(counters) {}
  BatchGraphs(const BatchGraphs&) = delete;
  BatchGraphs& operator=(const BatchGraphs&) = delete;

  // Launches the steps as the chain that is remembered under `key`. Building one costs more than direct
  // launches, so that happens only for a key that has been seen before. Unless the result is `launched`, no
  // step has run.
  Result launch(std::uint64_t key, std::span<const BatchStep> steps, CUstream stream) noexcept;
  // Destroys every chain. It needs no DriverScope once the context is lost.
  void clear() noexcept;

  std::exception_ptr failure;  // Set when the driver refuses to destroy a graph, which then leaks.

 private:
  struct Chain {
    std::uint64_t key = 0;
    std::uint64_t last_used = 0;  // The value of clock_ then.
    CUgraph graph = nullptr;  // An executable's nodes are named by those of its graph, so that has to stay.
    op::GraphExec exec;
    std::vector<CUgraphNode> nodes;
    std::vector<BatchStep> steps;  // What each node does now.
  };
  using Chains = std::list<Chain>;

  // Brings the chain for the steps to the front, as yet unbuilt if it is new. Returns false if there is none.
  bool choose_chain(std::uint64_t key, std::span<const BatchStep> steps);
  bool has_recurred(std::uint64_t key);
  bool make_room(std::size_t nodes) noexcept;
  void build(Chain& chain);
  std::uint64_t patch(Chain& chain, std::span<const BatchStep> steps);
  void destroy(Chains::iterator chain) noexcept;

  ContextState& context_;
  BatchCounters& counters_;
  Chains chains_;  // The one that was used last comes first.
  std::unordered_map<std::uint64_t, Chains::iterator> by_key_;
  std::vector<std::uint64_t> seen_;  // Keys without a chain, each in the slot that its value chooses.
  std::uint64_t clock_ = 0;          // How many steps have been offered.
};

}  // namespace tenure::detail
