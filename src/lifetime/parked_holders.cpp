#include "lifetime/parked_holders.hpp"

#include <unordered_set>

namespace tenure::detail {

ParkedHolders::~ParkedHolders() {
  for (const auto& [resource, holders] : holders_) resource->unpin();
}

void ParkedHolders::add(Resource& parked) {
  ++additions_;
  std::vector<Resource*> unvisited;
  const auto enter = [&](Resource& resource) -> std::vector<const Resource*>& {
    const auto [entry, is_new] = holders_.try_emplace(&resource);
    if (is_new) {
      resource.pin();
      unvisited.push_back(&resource);
    }
    return entry->second;
  };
  enter(parked);
  while (!unvisited.empty()) {
    const Resource& holder = *unvisited.back();
    unvisited.pop_back();
    const std::lock_guard lock(holder.mutex_);
    for (Resource* parent : holder.kept_) {
      if (parent != nullptr) enter(*parent).push_back(&holder);
    }
  }
}

Uses ParkedHolders::uses_of_holders(const Resource& resource) const {
  Uses uses;
  std::unordered_set<const Resource*> seen;
  for (std::vector<const Resource*> unvisited{&resource}; !unvisited.empty();) {
    const Resource& held = *unvisited.back();
    unvisited.pop_back();
    const auto entry = holders_.find(const_cast<Resource*>(&held));
    if (entry == holders_.end() || held.has_open_handle()) return {};
    std::uint32_t explained = &held == &resource ? 1 : 0;
    for (const Resource* holder : entry->second) {
      if (holder->stage_.load() == LifeStage::released) continue;
      ++explained;
      if (!seen.insert(holder).second) continue;
      unvisited.push_back(holder);
      for (const Use use : holder->uses()) uses.push_back(use);
    }
    if (explained < held.hold_count()) return {};
  }
  return uses;
}

}  // namespace tenure::detail
