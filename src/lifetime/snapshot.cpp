#include "lifetime/snapshot.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "base/text.hpp"
#include "base/tracing.hpp"
#include "driver/calling_thread.hpp"
#include "lifetime/registry.hpp"
#include "lifetime/timeline.hpp"

namespace tenure {
namespace detail {
namespace {

std::uintptr_t id_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

bool is_listed(const Resource& resource) { return resource.visibility() == Visibility::listed; }

// Why a resource is alive. What holds an unlisted resource counts as holding whatever that one keeps.
class Causes {
 public:
  Causes(const Snapshot::Entry& entry, Snapshot::Holders& holders, const Snapshot::StreamNames& names) {
    std::set<const Snapshot::Entry*> seen;
    for (std::vector<const Snapshot::Entry*> open{&entry}; !open.empty();) {
      const Snapshot::Entry& held = *open.back();
      open.pop_back();
      const auto& next = holders[held.resource];
      handles_ += held.handles;
      if (held.holds > next.size()) outsiders_.insert(held.resource->outside_holder());
      for (const Use use : held.resource->uses()) {
        if (!Snapshot::is_pending(use)) continue;
        std::string& name = streams_[use.timeline->stream_id()];
        if (names.contains(use.timeline)) name = cat(" (", names.at(use.timeline), ")");
      }
      for (const Snapshot::Entry* holder : next) {
        if (!seen.insert(holder).second) continue;
        (is_listed(*holder->resource) ? listed_ : open).push_back(holder);
      }
    }
  }

  void explain(ResourceInfo& info) const {
    const bool live = handles_ > 0 || !outsiders_.empty() || !listed_.empty();
    info.state = live ? ResourceInfo::State::live : ResourceInfo::State::parked;
    info.handles = handles_;
    std::map<std::string, std::size_t> labels;
    for (const Snapshot::Entry* holder : listed_) {
      const std::string name = holder->resource->name();
      ++labels[cat(holder->resource->kind(), name.empty() ? "" : " (" + name + ")")];
      info.holders.push_back(id_of(holder->resource));
    }
    if (handles_ > 0) info.held_by.push_back(handles_ == 1 ? "a handle" : cat(handles_, " handles"));
    for (const auto& [label, count] : labels)
      info.held_by.push_back(count == 1 ? label : cat(count, " x ", label));
    for (const auto& [stream, name] : streams_) {
      info.streams.push_back(stream);
      info.held_by.push_back(cat("work on stream ", hex(stream), name));
    }
    info.held_by.insert(info.held_by.end(), outsiders_.begin(), outsiders_.end());
  }

 private:
  std::size_t handles_ = 0;
  std::set<std::string> outsiders_;                // For the holds that are no resource's.
  std::map<std::uintptr_t, std::string> streams_;  // Each with its name in parentheses, if it has one.
  std::vector<const Snapshot::Entry*> listed_;
};

}  // namespace

constinit std::atomic<std::uint64_t> Snapshot::latest_{0};

Snapshot::Snapshot(Purpose purpose) {
  if (phase() == Phase::forked) return;
  const bool mark = purpose == Purpose::collection;
  if (mark) number_ = latest_.fetch_add(1) + 1;
  for (Resource* resource : ResourceRegistry::pin_all()) entries_.push_back({resource});
  // All counts come before all edges. An edge that its target's count lacks is then a hold taken since the
  // mark.
  for (Entry& entry : entries_) {
    auto& word = entry.resource->state_;
    const std::uint64_t state = mark ? word.fetch_or(Resource::kUntouched) : word.load();
    entry.handles = Resource::open(state) ? Resource::handles(state) : 0;
    entry.holds = Resource::holds(state);
  }
  for (Entry& entry : entries_) {
    const std::lock_guard lock(entry.resource->mutex_);
    for (Resource* parent : entry.resource->kept_) {
      if (parent != nullptr) entry.kept.push_back(parent);
    }
  }
}

Snapshot::~Snapshot() {
  if (phase() == Phase::forked) return;
  for (const Entry& entry : entries_) entry.resource->unpin();
}

bool Snapshot::is_untouched(const Resource& resource) noexcept {
  return (resource.state_.load() & Resource::kUntouched) != 0;
}

bool Snapshot::is_released(const Resource& resource) noexcept {
  return resource.stage_.load() == LifeStage::released;
}

std::uint32_t Snapshot::handles(const Resource& resource) noexcept {
  return Resource::handles(resource.state_.load());
}

bool Snapshot::is_pending(Use use) noexcept {
  const Timeline& timeline = *use.timeline;
  return !timeline.has_ended(use) && !(use.is_open_ended() && timeline.has_ended(timeline.numbered()));
}

bool Snapshot::is_idle(const Resource& resource) { return std::ranges::none_of(resource.uses(), is_pending); }

void Snapshot::query_uses(const Resource& resource) {
  for (const Use use : resource.uses()) {
    if (use.timeline->has_ended(use)) continue;
    const Use work = use.is_open_ended() ? use.timeline->everything_queued() : use;
    use.timeline->query_progress(work.number, Timeline::Effort::query);
  }
}

Snapshot::Holders Snapshot::holders() const {
  Holders holders;
  for (const Entry& entry : entries_) {
    for (const Resource* parent : entry.kept) holders[parent].push_back(&entry);
  }
  return holders;
}

// Work stamps its own stream, which leads from a stream's record to its timeline.
Snapshot::StreamNames Snapshot::stream_names() const {
  StreamNames names;
  for (const Entry& entry : entries_) {
    const Resource& resource = *entry.resource;
    if (std::string_view(resource.kind()) != "Stream" || is_released(resource) || resource.name().empty())
      continue;
    for (const Use use : resource.uses()) names[use.timeline] = resource.name();
  }
  return names;
}

std::vector<ResourceInfo> Snapshot::describe() const {
  const StreamNames names = stream_names();
  Holders holders = this->holders();
  std::vector<ResourceInfo> infos;
  for (const Entry& entry : entries_) {
    const Resource& resource = *entry.resource;
    if (!is_listed(resource) || is_released(resource)) continue;
    const char* origin = resource.origin_.load();
    ResourceInfo& info = infos.emplace_back(ResourceInfo{.id = id_of(&resource),
                                                         .kind = resource.kind(),
                                                         .name = resource.name(),
                                                         .bytes = resource.bytes(),
                                                         .origin = origin != nullptr ? origin : ""});
    info.frames = frames_of(origin);
    if (resource.stage_.load() == LifeStage::cached) {
      info.state = ResourceInfo::State::cached;
      info.held_by = {"a cache"};
    } else {
      Causes(entry, holders, names).explain(info);
    }
  }
  std::ranges::sort(infos, [](const ResourceInfo& left, const ResourceInfo& right) {
    return std::tie(left.state, right.bytes, left.kind, left.name, left.id) <
           std::tie(right.state, left.bytes, right.kind, right.name, right.id);
  });
  return infos;
}

}  // namespace detail

std::vector<ResourceInfo> report() {
  using namespace detail;
  const Snapshot snapshot(Snapshot::Purpose::report);
  if (may_release() && !must_avoid_driver()) {
    for (const Snapshot::Entry& entry : snapshot.entries()) Snapshot::query_uses(*entry.resource);
  }
  return snapshot.describe();
}

}  // namespace tenure
