#include "memory/cache.hpp"

#include <cstdlib>
#include <functional>
#include <limits>
#include <map>
#include <mutex>
#include <string_view>
#include <vector>

#include "base/interpreter.hpp"
#include "lifetime/retirement.hpp"
#include "memory/idle_watch.hpp"
#include "memory/ledger.hpp"
#include "memory/size_bins.hpp"

namespace tenure::detail {
namespace {

constexpr std::size_t kAnySize = std::numeric_limits<std::size_t>::max();
// These two bound the host's memory for records, which the budget does not count.
constexpr std::size_t kMaxReusable = 16384;
constexpr std::size_t kMaxStalling = 4096;
// What stalls stays through an idle spell, so it gets only a part of the budget.
constexpr std::size_t kMaxStallingBytes = std::size_t{512} << 20;
// How many unfit entries of one bin take() looks past.
constexpr int kMaxTries = 8;
// An empty shelf may be that of a source that is gone.
constexpr std::size_t kShelvesBeforePruning = 8;

std::size_t budget() noexcept { return Cache::is_reuse_enabled() ? Ledger::cached_budget() : 0; }
std::size_t stalling_share(std::size_t budget) noexcept { return std::min(budget / 2, kMaxStallingBytes); }

}  // namespace

struct Cache::Entry {
  Resource* resource = nullptr;
  Shelf* shelf = nullptr;
  std::size_t size = 0;     // The most that a buffer in it can have.
  std::size_t counted = 0;  // What it counts against the budget.
  std::uint64_t arrival = 0;
  // Work on `order` up to `last_use` may still use the block.
  Timeline* order = nullptr;
  std::uint64_t last_use = 0;
  RingLinks<Entry> on_shelf{};
  RingLinks<Entry> in_group{};
  RingLinks<Entry> by_age{};

  // A closed handle that still points to the record must not come back to life.
  bool fits(std::size_t least, std::size_t most) const noexcept {
    return least <= size && size <= most && Resource::handles(resource->state_.load()) == 0;
  }
  bool may_move_to(Timeline& taker) const noexcept {
    return order->has_ended(last_use) || taker.is_ordered_after({order, last_use});
  }
};

// The entries with one key in one cache.
struct Cache::Shelf {
  // The entries with one key in all caches.
  struct Group {
    SizeBins<Entry, &Entry::in_group> bins;
    std::size_t shelves = 0;
  };

  CacheKey key;
  bool stalls;
  Group& group;
  SizeBins<Entry, &Entry::on_shelf> bins{};
};

// The entries of all caches. Every function needs the mutex.
class Cache::Store {
 public:
  struct Queue {
    Ring<Entry, &Entry::by_age> entries;
    std::size_t count = 0;
    std::size_t bytes = 0;
  };

  static Store& get() noexcept { return immortal<Store>(); }

  // Runs `choose`, which adds victims with extract(), under the mutex, and then releases those.
  template <class Choose>
  static void evict(bool may_stall, Choose choose) noexcept {
    Store& store = get();
    Resource* victims = nullptr;
    {
      const std::lock_guard lock(store.mutex);
      choose(store, victims);
    }
    Retirement::evict(victims, may_stall);
  }

  // There is one for each key.
  std::vector<Shelf*>& shelves_of(Cache cache) {
    if (cache.index_ >= shelves_.size()) [[unlikely]]
      shelves_.resize(cache.index_ + 1);
    return shelves_[cache.index_];
  }

  Shelf& shelf_of(Cache cache, CacheKey key) {
    std::vector<Shelf*>& shelves = shelves_of(cache);
    for (Shelf* shelf : shelves) {
      if (shelf->key == key) return *shelf;
    }
    if (shelves.size() >= kShelvesBeforePruning) remove_empty_shelves(cache);
    Shelf::Group& group = groups[{key.source, key.context}];
    ++group.shelves;
    return *shelves.emplace_back(new Shelf{key, cache.stalls(), group});
  }

  void remove_empty_shelves(Cache cache) noexcept {
    std::erase_if(shelves_of(cache), [&](Shelf* shelf) {
      if (!shelf->bins.empty()) return false;
      if (--shelf->group.shelves == 0) groups.erase({shelf->key.source, shelf->key.context});
      delete shelf;
      return true;
    });
  }

  void add(const Entry& values) {
    Entry& entry = spare_ != nullptr ? *std::exchange(spare_, spare_->by_age.older) : *new Entry;
    entry = values;
    entry.arrival = ++arrivals_;
    entry.shelf->bins.add(entry);
    entry.shelf->group.bins.add(entry);
    Queue& queue = entry.shelf->stalls ? stalling : reusable;
    queue.entries.add(entry);
    ++queue.count;
    queue.bytes += entry.counted;
    Ledger::set_cached(reusable.bytes + stalling.bytes);
    entry.resource->set_stage(LifeStage::cached);
  }

  Resource& remove(Entry& entry) noexcept {
    entry.shelf->bins.remove(entry);
    entry.shelf->group.bins.remove(entry);
    Queue& queue = entry.shelf->stalls ? stalling : reusable;
    queue.entries.remove(entry);
    --queue.count;
    queue.bytes -= entry.counted;
    entry.by_age.older = std::exchange(spare_, &entry);
    Ledger::set_cached(reusable.bytes + stalling.bytes);
    return *entry.resource;
  }

  void extract(Entry& entry, Resource*& victims) noexcept {
    entry.resource->set_stage(LifeStage::evicted);
    Resource& resource = remove(entry);
    resource.next_ = std::exchange(victims, &resource);
  }

  template <class Bins>
  void extract_all(Bins& bins, Resource*& victims) noexcept {
    while (Entry* entry = bins.search(0, kAnySize, [](const auto& bin) { return bin.oldest(); }))
      extract(*entry, victims);
  }

  // The bytes that the reusable entries may have, beside that many stalling ones.
  static std::size_t room_beside(std::size_t stalling_bytes) noexcept {
    const std::size_t whole = budget();
    return whole - std::min(stalling_bytes, stalling_share(whole));
  }

  void shrink_to(std::size_t bytes, std::size_t count, Resource*& victims) noexcept {
    while (reusable.bytes > bytes || reusable.count > count) extract(*reusable.entries.oldest(), victims);
  }

  bool is_past_stalling_share() const noexcept {
    return stalling.bytes > stalling_share(budget()) || stalling.count > kMaxStalling;
  }

  std::mutex mutex;
  Queue reusable;
  Queue stalling;
  std::map<std::pair<const void*, const void*>, Shelf::Group> groups;  // By source, and then by context.

 private:
  std::vector<std::vector<Shelf*>> shelves_;  // By the index of their cache.
  Entry* spare_ = nullptr;                    // Linked through by_age.older.
  std::uint64_t arrivals_ = 0;
};

bool Cache::is_reuse_enabled() noexcept {
  static const bool enabled = [] {
    const char* setting = std::getenv("TENURE_CACHE");
    return setting == nullptr || std::string_view(setting) != "0";
  }();
  return enabled;
}

bool Cache::try_put(Resource& resource, CacheKey key, std::uint64_t last_use,
                    std::initializer_list<const Resource*> owners) const noexcept {
  const std::size_t size = resource.bytes();
  const std::size_t counted = std::max(resource.footprint().bytes, size);
  const bool stalls = this->stalls();
  Store& store = Store::get();
  Resource* victims = nullptr;
  bool has_surplus = true;
  {
    const std::lock_guard lock(store.mutex);
    // Asked under the lock, so that nothing slips in after the eviction that follows the last handle.
    if (!std::ranges::all_of(owners, &Resource::has_open_handle)) return false;
    const std::size_t room = Store::room_beside(store.stalling.bytes + (stalls ? counted : 0));
    if (!stalls && counted > room) return false;
    store.shrink_to(stalls ? room : room - counted, kMaxReusable - 1, victims);
    store.add({.resource = &resource,
               .shelf = &store.shelf_of(*this, key),
               .size = size,
               .counted = counted,
               .order = order_,
               .last_use = last_use});
    if (stalls) has_surplus = store.is_past_stalling_share();
  }
  if (has_surplus) IdleWatch::note_activity();
  if (victims != nullptr) Retirement::evict(victims, false);
  return true;
}

Cache::Taken Cache::take(CacheKey key, std::size_t least, std::size_t most) const noexcept {
  if (!is_reuse_enabled()) return {};
  // Among our own, the newest blocks are the likeliest to be in the device's cache. A fixed order among those
  // gives each round of a loop the same addresses, so that batching has fewer nodes to patch.
  const auto pick_own = [&](const auto& bin) -> Entry* {
    Entry* first = nullptr;
    Entry* entry = bin.newest();
    for (int tries = kMaxTries; entry != nullptr && tries > 0; --tries, entry = bin.older_than(*entry)) {
      if ((first == nullptr || std::less()(entry->resource, first->resource)) && entry->fits(least, most))
        first = entry;
    }
    return first;
  };
  // Among other streams', the oldest is the likeliest to be done with.
  const auto pick_other = [&](const auto& bin) -> Entry* {
    Entry* entry = bin.oldest();
    for (int tries = kMaxTries; entry != nullptr && tries > 0; --tries, entry = bin.newer_than(*entry)) {
      if (entry->fits(least, most) && entry->order != nullptr && entry->may_move_to(*order_)) return entry;
    }
    return nullptr;
  };

  Store& store = Store::get();
  std::unique_lock lock(store.mutex);
  Shelf& shelf = store.shelf_of(*this, key);
  Entry* entry = shelf.bins.search(least, most, pick_own);
  if (entry == nullptr && order_ != nullptr) entry = shelf.group.bins.search(least, most, pick_other);
  if (entry == nullptr) return {};
  const std::uint64_t last_use = entry->order == order_ ? entry->last_use : 0;
  Resource& resource = store.remove(*entry);
  lock.unlock();
  resource.state_.store(Resource::kHold, std::memory_order_release);
  resource.origin_.store(interpreter().origin(), std::memory_order_relaxed);
  resource.set_stage(LifeStage::held);
  return {Hold<Resource>::adopt(&resource), last_use};
}

bool Cache::empty() const noexcept {
  Store& store = Store::get();
  const std::lock_guard lock(store.mutex);
  return std::ranges::all_of(store.shelves_of(*this), [](const Shelf* shelf) { return shelf->bins.empty(); });
}

void Cache::evict() const noexcept {
  Store::evict(stalls(), [&](Store& store, Resource*& victims) {
    for (Shelf* shelf : store.shelves_of(*this)) store.extract_all(shelf->bins, victims);
    store.remove_empty_shelves(*this);
  });
}

void Cache::evict_if_idle() const noexcept {
  if (!empty() && are_all_streams_idle()) evict();
}

bool Cache::is_past_share() const noexcept {
  Store& store = Store::get();
  const std::lock_guard lock(store.mutex);
  return stalls() && store.is_past_stalling_share();
}

void Cache::trim() const noexcept {
  if (is_past_share()) evict_if_idle();
}

void Cache::evict_reusable() noexcept {
  Store::evict(false, [](Store& store, Resource*& victims) { store.shrink_to(0, 0, victims); });
}

void Cache::evict_source(const void* source) noexcept {
  Store::evict(false, [&](Store& store, Resource*& victims) {
    for (auto group = store.groups.lower_bound({source, nullptr});
         group != store.groups.end() && group->first.first == source; ++group)
      store.extract_all(group->second.bins, victims);
  });
}

void Cache::evict_oldest(CacheKey key, std::size_t least, std::size_t bytes) noexcept {
  Store::evict(false, [&](Store& store, Resource*& victims) {
    const auto group = store.groups.find({key.source, key.context});
    for (std::size_t found = 0; group != store.groups.end() && found < bytes;) {
      Entry* oldest = nullptr;
      group->second.bins.search(least, kAnySize, [&](const auto& bin) -> Entry* {
        if (oldest == nullptr || bin.oldest()->arrival < oldest->arrival) oldest = bin.oldest();
        return nullptr;
      });
      if (oldest == nullptr) return;
      found += oldest->size;
      store.extract(*oldest, victims);
    }
  });
}

void Cache::evict_past_budget() noexcept {
  Store::evict(false, [](Store& store, Resource*& victims) {
    store.shrink_to(Store::room_beside(store.stalling.bytes), kMaxReusable, victims);
  });
}

bool Cache::has_block(CacheKey key, std::size_t least, std::size_t most) noexcept {
  Store& store = Store::get();
  const std::lock_guard lock(store.mutex);
  const auto pick = [&](const auto& bin) { return bin.newest()->fits(least, most) ? bin.newest() : nullptr; };
  const auto group = store.groups.find({key.source, key.context});
  return group != store.groups.end() && group->second.bins.search(least, most, pick) != nullptr;
}

bool Cache::has_surplus() noexcept {
  Store& store = Store::get();
  const std::lock_guard lock(store.mutex);
  return store.reusable.count > 0 || store.is_past_stalling_share();
}

}  // namespace tenure::detail
