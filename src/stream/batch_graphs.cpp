#include "stream/batch_graphs.hpp"

#include <algorithm>

#include "driver/fault.hpp"

namespace tenure::detail {
namespace {

// The limit for all streams together. A node takes about 3.4 KB of device memory.
constexpr std::size_t kMaxNodes = 16384;
// The limit for one stream, since a graph takes tens of KB on the host, however short it is.
constexpr std::size_t kMaxChains = 512;
// A chain makes room for a new one only after this many steps have passed it by. A loop that is too long for
// the cache then keeps some chains, instead of building each anew in every round.
constexpr std::uint64_t kStaleAfter = 8 * kMaxNodes;
constexpr std::size_t kSeenKeys = 2048;

constinit std::atomic<std::size_t> g_nodes{0};

bool have_same_types(std::span<const BatchStep> some, std::span<const BatchStep> others) {
  return std::ranges::equal(some, others, {}, &BatchStep::type, &BatchStep::type);
}

}  // namespace

BatchGraphs::Result BatchGraphs::launch(std::uint64_t key, std::span<const BatchStep> steps,
                                        CUstream stream) noexcept {
  clock_ += steps.size();
  try {
    if (!choose_chain(key, steps)) return Result::no_graph;
  } catch (const std::bad_alloc&) {
    return Result::no_graph;
  }

  Chain& chain = chains_.front();
  chain.last_used = clock_;
  try {
    if (chain.graph == nullptr) build(chain);
    const std::uint64_t patched = patch(chain, steps);
    Operation{op::GraphLaunch{&chain.exec}}.issue(context_, stream);
    counters_.patched += patched;
  } catch (const std::exception&) {
    destroy(chains_.begin());
    return Result::refused;
  }
  counters_.batched += steps.size();
  ++counters_.graphs_launched;
  return Result::launched;
}

bool BatchGraphs::choose_chain(std::uint64_t key, std::span<const BatchStep> steps) {
  if (const auto known = by_key_.find(key); known != by_key_.end()) {
    if (!have_same_types(known->second->steps, steps)) return false;  // Two sequences have the same key.
    chains_.splice(chains_.begin(), chains_, known->second);
    return true;
  }
  if (!has_recurred(key) || !make_room(steps.size())) return false;
  Chains fresh(1);
  fresh.front().key = key;
  fresh.front().steps.assign(steps.begin(), steps.end());
  by_key_[key] = fresh.begin();
  chains_.splice(chains_.begin(), fresh);
  g_nodes.fetch_add(steps.size());
  counters_.cached_nodes += steps.size();
  return true;
}

bool BatchGraphs::has_recurred(std::uint64_t key) {
  seen_.resize(kSeenKeys);
  std::uint64_t& slot = seen_[key % kSeenKeys];
  const bool has_recurred = slot == key;
  slot = has_recurred ? 0 : key;
  return has_recurred;
}

// Streams that build at the same moment can pass the limit by one chain each.
bool BatchGraphs::make_room(std::size_t nodes) noexcept {
  while (g_nodes.load() + nodes > kMaxNodes || chains_.size() >= kMaxChains) {
    if (chains_.empty() || clock_ - chains_.back().last_used < kStaleAfter) return false;
    destroy(std::prev(chains_.end()));
  }
  return true;
}

void BatchGraphs::build(Chain& chain) {
  cu::GraphCreate(&chain.graph, 0);
  chain.nodes.reserve(chain.steps.size());
  for (const BatchStep& step : chain.steps) {
    step.as_node(context_.handle(), [&](CUgraphNodeParams& params) {
      const CUgraphNode* previous = chain.nodes.empty() ? nullptr : &chain.nodes.back();
      CUgraphNode node = nullptr;
      cu::GraphAddNode(&node, chain.graph, previous, nullptr, previous != nullptr ? 1 : 0, &params);
      chain.nodes.push_back(node);
    });
  }
  CUDA_GRAPH_INSTANTIATE_PARAMS params{};
  CUgraphExec handle = nullptr;
  cu::GraphInstantiateWithParams(&handle, chain.graph, &params);
  chain.exec.handle = handle;
  ++counters_.graphs_built;
}

// The driver lets an executable be patched while its earlier launches are still queued.
std::uint64_t BatchGraphs::patch(Chain& chain, std::span<const BatchStep> steps) {
  std::uint64_t patched = 0;
  for (std::size_t index = 0; index < steps.size(); ++index) {
    if (chain.steps[index] == steps[index]) continue;
    steps[index].as_node(context_.handle(), [&](CUgraphNodeParams& params) {
      cu::GraphExecNodeSetParams(chain.exec.handle, chain.nodes[index], &params);
    });
    chain.steps[index] = steps[index];
    ++patched;
  }
  return patched;
}

// The driver lets the chain's queued launches finish.
void BatchGraphs::destroy(Chains::iterator chain) noexcept {
  const auto release = [&](auto& function, auto handle) {
    try {
      if (handle != nullptr && !context_.known_lost()) function(handle);
    } catch (const CudaError& error) {
      if (!is_fault(static_cast<CUresult>(error.code())) && context_.recently_alive())
        failure = std::current_exception();
    }
  };
  release(cu::GraphExecDestroy, chain->exec.handle);
  release(cu::GraphDestroy, chain->graph);
  g_nodes.fetch_sub(chain->steps.size());
  counters_.cached_nodes -= chain->steps.size();
  by_key_.erase(chain->key);
  chains_.erase(chain);
}

void BatchGraphs::clear() noexcept {
  while (!chains_.empty()) destroy(chains_.begin());
  seen_ = std::vector<std::uint64_t>();
}

}  // namespace tenure::detail
