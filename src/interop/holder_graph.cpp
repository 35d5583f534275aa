#include "interop/holder_graph.hpp"

#include <algorithm>
#include <unordered_set>

#include "driver/pause.hpp"
#include "lifetime/access.hpp"
#include "lifetime/foreign.hpp"
#include "stream/stream.hpp"

namespace tenure::detail {

HolderGraph::HolderGraph(FindPayload find_payload) {
  Snapshot::Holders holders = snapshot_.holders();
  add_payloads(find_payload);
  add_holders(holders);
  const bool may_ask = !must_avoid_driver();
  for (Node& node : nodes_) {
    const Snapshot::Entry& entry = *node.entry;
    // Work that has ended without a sync() must not keep a cycle for ever.
    if (may_ask) Snapshot::query_uses(*entry.resource);
    node.is_stream = dynamic_cast<const StreamImpl*>(entry.resource) != nullptr;
    node.references = 1 + entry.handles + std::max<std::size_t>(entry.holds, holders[entry.resource].size());
  }
}

void HolderGraph::add_payloads(FindPayload find_payload) {
  std::unordered_set<const void*> seen;
  for (const Snapshot::Entry& entry : snapshot_.entries()) {
    if (entry.resource->release_policy() != Release::user_code) continue;
    const auto* foreign = dynamic_cast<const Foreign*>(entry.resource);
    const Owner owner = foreign != nullptr ? foreign->object() : nullptr;
    const void* payload = find_payload(owner);
    if (payload == nullptr || !seen.insert(payload).second) continue;
    numbers_.emplace(entry.resource, nodes_.size());
    nodes_.push_back({.entry = &entry, .owner = owner, .payload = payload});
  }
}

void HolderGraph::add_holders(Snapshot::Holders& holders) {
  std::vector<std::size_t> with_user_code;
  // The loop also visits the nodes that it appends.
  for (std::size_t held = 0; held < nodes_.size(); ++held) {
    for (const Snapshot::Entry* entry : holders[nodes_[held].entry->resource]) {
      const auto [found, is_new] = numbers_.try_emplace(entry->resource, nodes_.size());
      const std::size_t holder = found->second;
      if (is_new) nodes_.push_back({.entry = entry});
      if (is_new && entry->resource->release_policy() == Release::user_code) with_user_code.push_back(holder);
      nodes_[holder].kept.push_back(held);
    }
  }
  mark_user_code(std::move(with_user_code), holders);
}

void HolderGraph::mark_user_code(std::vector<std::size_t> unvisited, Snapshot::Holders& holders) {
  while (!unvisited.empty()) {
    Node& node = nodes_[unvisited.back()];
    unvisited.pop_back();
    if (std::exchange(node.runs_user_code, true)) continue;
    for (const Snapshot::Entry* entry : holders[node.entry->resource])
      unvisited.push_back(numbers_.at(entry->resource));
  }
}

std::optional<std::size_t> HolderGraph::find(const Handle& handle) const noexcept {
  if (Access::snapshot(handle) >= snapshot_.number()) return std::nullopt;
  const auto found = numbers_.find(Access::record(handle));
  if (found == numbers_.end() || nodes_[found->second].entry->handles == 0) return std::nullopt;
  return found->second;
}

// Garbage is finalized in any order, and a stream's owner may destroy the stream. So a stream is busy for as
// long as a release could touch it: to free a buffer there, or to fence an open-ended use.
bool HolderGraph::is_idle(const Node& node) {
  const Resource& resource = *node.entry->resource;
  if (!node.is_stream) return Snapshot::is_idle(resource);
  const auto ended = [](Use use) { return use.timeline->has_ended(use); };
  return node.entry->holds == 0 && std::ranges::all_of(resource.uses(), ended);
}

std::size_t HolderGraph::void_references(std::size_t node) const {
  const Snapshot::Entry& entry = *nodes_[node].entry;
  const Resource& resource = *entry.resource;
  // Nothing is collected during a pause, since an owner's finalizer may call the locked driver.
  if (phase() == Phase::forked || is_paused() || !Snapshot::is_untouched(resource)) return 0;
  const bool released = Snapshot::is_released(resource);
  const bool done = released || (resource.is_alive() && is_idle(nodes_[node]));
  const bool shared = nodes_[node].owner.use_count() > (released ? 0 : 1);
  const std::size_t dropped_handles = entry.handles - std::min(entry.handles, Snapshot::handles(resource));
  return (done && !shared ? 1 : 0) + dropped_handles;
}

// A memory resource in the same garbage as its buffers must get the buffers back while it is still intact.
void HolderGraph::finalize(std::size_t node) const noexcept {
  // A stream's owner in the same garbage may destroy the stream, which no later drop may then ask about.
  if (auto* stream = dynamic_cast<StreamImpl*>(nodes_[node].entry->resource);
      stream != nullptr && stream->origin == StreamImpl::Origin::borrowed && stream->is_alive())
    stream->timeline().set_presumption(Timeline::Presumption::none);
  if (nodes_[node].runs_user_code) Access::close_quietly(*nodes_[node].entry->resource);
}

}  // namespace tenure::detail
