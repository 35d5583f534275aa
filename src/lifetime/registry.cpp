#include "lifetime/registry.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <set>

#include "base/interpreter.hpp"
#include "base/text.hpp"
#include "lifetime/timeline.hpp"

namespace tenure::detail {
namespace {

// Every resource that has not been released, in lists that threads seldom share.
struct alignas(64) Shard {
  SpinLock lock;
  Resource* first = nullptr;
};
constinit std::array<Shard, 16> g_shards;

Shard& shard_of(const Resource& resource) {
  return g_shards[(reinterpret_cast<std::uintptr_t>(&resource) >> 12) % g_shards.size()];
}

// A child that was forked before the driver was loaded goes on using the lists.
[[gnu::constructor]] void keep_lists_whole_across_forks() {
  const auto lock = [] {
    for (Shard& shard : g_shards) shard.lock.lock();
  };
  const auto unlock = [] {
    for (Shard& shard : g_shards) shard.lock.unlock();
  };
  pthread_atfork(lock, unlock, unlock);
}

std::uintptr_t id_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

// Why a resource is alive. What holds an unlisted resource counts as holding whatever that one keeps.
class Causes {
 public:
  Causes(const Census::Entry& entry, Census::Holders& holders) {
    std::set<const Census::Entry*> seen;
    for (std::vector<const Census::Entry*> open{&entry}; !open.empty();) {
      const Census::Entry& held = *open.back();
      open.pop_back();
      const auto& next = holders[held.resource];
      handles_ += held.handles;
      if (held.holds > next.size()) outsiders_.insert(held.resource->outside_holder());
      for (const Use use : held.resource->uses()) {
        if (Census::is_pending(use)) streams_.insert(id_of(use.timeline->stream()));
      }
      for (const Census::Entry* holder : next) {
        if (!seen.insert(holder).second) continue;
        (holder->resource->has(Resource::kUnlisted) ? open : listed_).push_back(holder);
      }
    }
  }

  void explain(ResourceInfo& info) const {
    const bool live = handles_ > 0 || !outsiders_.empty() || !listed_.empty();
    info.state = live ? ResourceInfo::State::live : ResourceInfo::State::parked;
    info.handles = handles_;
    info.streams.assign(streams_.begin(), streams_.end());
    std::map<std::string, std::size_t> labels;
    for (const Census::Entry* holder : listed_) {
      const std::string name = holder->resource->name();
      ++labels[cat(holder->resource->kind(), name.empty() ? "" : " (" + name + ")")];
      info.holders.push_back(id_of(holder->resource));
    }
    if (handles_ > 0) info.held_by.push_back(handles_ == 1 ? "a handle" : cat(handles_, " handles"));
    for (const auto& [label, count] : labels)
      info.held_by.push_back(count == 1 ? label : cat(count, " x ", label));
    for (const std::uintptr_t stream : streams_) info.held_by.push_back("work on stream " + hex(stream));
    info.held_by.insert(info.held_by.end(), outsiders_.begin(), outsiders_.end());
  }

 private:
  std::size_t handles_ = 0;
  std::set<std::string> outsiders_;  // For the holds that are no resource's.
  std::set<std::uintptr_t> streams_;
  std::vector<const Census::Entry*> listed_;
};

}  // namespace

constinit std::atomic<std::uint64_t> Census::latest_{0};

void enlist(Resource& resource) noexcept { Census::add(resource); }

void Census::add(Resource& resource) noexcept {
  if (phase() == Phase::forked) return;
  resource.origin_.store(interpreter().origin(), std::memory_order_relaxed);
  Shard& shard = shard_of(resource);
  const std::lock_guard lock(shard.lock);
  resource.census_next_ = std::exchange(shard.first, &resource);
  if (resource.census_next_ != nullptr) resource.census_next_->census_previous_ = &resource;
}

void Census::remove(Resource& resource) noexcept {
  Shard& shard = shard_of(resource);
  const std::lock_guard lock(shard.lock);
  Resource* previous = resource.census_previous_;
  (previous != nullptr ? previous->census_next_ : shard.first) = resource.census_next_;
  if (resource.census_next_ != nullptr) resource.census_next_->census_previous_ = previous;
}

Census::Census(Purpose purpose) {
  if (phase() == Phase::forked) return;
  const bool mark = purpose == Purpose::collection;
  if (mark) number_ = latest_.fetch_add(1) + 1;
  for (Shard& shard : g_shards) {
    const std::lock_guard lock(shard.lock);
    for (Resource* resource = shard.first; resource != nullptr; resource = resource->census_next_) {
      entries_.push_back({resource});
      resource->pin();
    }
  }
  // All counts come before all edges. An edge that its target's count lacks is then a hold taken since the
  // mark.
  for (Entry& entry : entries_) {
    auto& word = entry.resource->state_;
    const std::uint64_t state = mark ? word.fetch_or(Resource::kUntouched) : word.load();
    entry.handles = Resource::open(state) ? Resource::handles(state) : 0;
    entry.holds = Resource::holds(state);
  }
  for (Entry& entry : entries_) {
    const std::lock_guard lock(entry.resource->lock_);
    for (Resource* parent : entry.resource->kept_) {
      if (parent != nullptr) entry.kept.push_back(parent);
    }
  }
}

Census::~Census() {
  if (phase() == Phase::forked) return;
  for (const Entry& entry : entries_) entry.resource->unpin();
}

bool Census::is_untouched(const Resource& resource) noexcept {
  return (resource.state_.load() & Resource::kUntouched) != 0;
}

bool Census::is_released(const Resource& resource) noexcept {
  return resource.stage_.load() == Resource::Stage::released;
}

std::uint32_t Census::handles(const Resource& resource) noexcept {
  return Resource::handles(resource.state_.load());
}

bool Census::is_pending(Use use) noexcept {
  const Timeline& timeline = *use.timeline;
  return !timeline.has_ended(use) && !(use.open_ended && timeline.has_ended(timeline.submitted()));
}

bool Census::is_idle(const Resource& resource) { return std::ranges::none_of(resource.uses(), is_pending); }

void Census::learn_what_has_ended(const Resource& resource) {
  for (const Use use : resource.uses()) {
    if (use.timeline->has_ended(use)) continue;
    use.timeline->check(use.open_ended ? use.timeline->submitted() + 1 : use.count, Timeline::Effort::query);
  }
}

Census::Holders Census::holders() const {
  Holders holders;
  for (const Entry& entry : entries_) {
    for (const Resource* parent : entry.kept) holders[parent].push_back(&entry);
  }
  return holders;
}

std::vector<ResourceInfo> Census::describe() const {
  Holders holders = this->holders();
  std::vector<ResourceInfo> infos;
  for (const Entry& entry : entries_) {
    const Resource& resource = *entry.resource;
    if (resource.has(Resource::kUnlisted) || is_released(resource)) continue;
    const char* origin = resource.origin_.load();
    ResourceInfo& info = infos.emplace_back(ResourceInfo{.id = id_of(&resource),
                                                         .kind = resource.kind(),
                                                         .name = resource.name(),
                                                         .bytes = resource.bytes(),
                                                         .origin = origin != nullptr ? origin : ""});
    if (resource.stage_.load() == Resource::Stage::cached) {
      info.state = ResourceInfo::State::cached;
      info.held_by = {"a cache"};
    } else {
      Causes(entry, holders).explain(info);
    }
  }
  std::ranges::sort(infos, [](const ResourceInfo& left, const ResourceInfo& right) {
    return std::tie(left.state, right.bytes, left.kind, left.name, left.id) <
           std::tie(right.state, left.bytes, right.kind, right.name, right.id);
  });
  return infos;
}

}  // namespace tenure::detail
