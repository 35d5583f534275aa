#include "lifetime/indirect_uses.hpp"

#include <algorithm>
#include <unordered_set>

#include "lifetime/pinned_records.hpp"
#include "lifetime/timeline.hpp"

namespace tenure::detail {
namespace {

struct Watched {
  // Moves the pins of released resources to `released`, to be let go of outside the mutex.
  void prune(PinnedRecords& released) {
    std::erase_if(records, [&](Resource* resource) {
      if (!resource->is_released()) return false;
      released.records.push_back(resource);
      return true;
    });
    prune_at = 2 * records.size() + 2;
  }

  std::mutex mutex;
  std::unordered_set<Resource*> records;  // Each is pinned.
  std::size_t prune_at = 0;
};

}  // namespace

void IndirectUses::watch(Resource& resource) {
  auto& watched = immortal<Watched>();
  PinnedRecords released;
  const std::lock_guard lock(watched.mutex);
  if (watched.records.size() >= watched.prune_at) watched.prune(released);
  if (watched.records.insert(&resource).second) Access::pin(resource);
}

Uses IndirectUses::of(const Resource& parent) {
  auto& watched = immortal<Watched>();
  PinnedRecords released;
  PinnedRecords roots;
  {
    const std::lock_guard lock(watched.mutex);
    watched.prune(released);
    for (Resource* resource : watched.records) roots.add(*resource);
  }
  Uses found;
  for (Resource* root : roots.records) {
    const Uses uses = root->uses();
    const auto has_ended = [](Use use) { return use.timeline->has_ended(use); };
    if (std::ranges::all_of(uses, has_ended) || !leads_to(*root, parent)) continue;
    for (const Use use : uses) found.push_back(use);
  }
  return found;
}

bool IndirectUses::leads_to(Resource& root, const Resource& parent) {
  PinnedRecords reached;
  std::unordered_set<const Resource*> seen;
  reached.add(root);
  // The loop also visits the records that it appends.
  for (std::size_t next = 0; next < reached.records.size(); ++next) {
    const Resource& resource = *reached.records[next];
    const std::lock_guard lock(resource.mutex_);
    for (Resource* kept : resource.kept_) {
      if (kept == &parent) return true;
      if (kept != nullptr && seen.insert(kept).second) reached.add(*kept);
    }
  }
  return false;
}

}  // namespace tenure::detail
