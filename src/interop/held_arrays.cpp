#include "interop/held_arrays.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "lifetime/foreign.hpp"
#include "lifetime/pinned_records.hpp"
#include "lifetime/reaper.hpp"

namespace tenure::detail {
namespace {

constexpr std::size_t kBudget = std::size_t{2} << 30;
// Finding out what only we hold takes a pass over all arrays, so it is done once for this many new bytes.
constexpr std::size_t kBytesBetweenChecks = std::size_t{32} << 20;
// The older work may be waiting for something that the host has yet to queue.
constexpr auto kWaitLimit = std::chrono::seconds(5);

class HeldArray;

struct Table {
  struct Entry {
    std::vector<HeldArray*> holders;  // The latest comes last, and all others are dead or not shared.
    std::size_t bytes = 0;
  };

  std::mutex mutex;
  std::unordered_map<const void*, Entry> by_object;
  std::size_t bytes = 0;
  std::size_t unchecked_bytes = 0;
  std::uint64_t next_serial = 0;
  // Work that has outlasted the limit is not waited for again, nor is later work on its stream.
  std::unordered_map<Timeline*, std::uint64_t> stuck;
};

constinit std::atomic<std::size_t> g_last_operation_bytes{0};

class HeldArray final : public Foreign {
 public:
  explicit HeldArray(const ArrayOwner& owner)
      : Foreign("array", owner.object),
        key(owner.object.get()),
        size(owner.bytes),
        own_references(owner.own_references),
        count_references(owner.count_references) {}

  // Returns true if it is time to check the budget.
  bool enter() {
    auto& table = immortal<Table>();
    const std::lock_guard lock(table.mutex);
    serial = table.next_serial++;
    Table::Entry& entry = table.by_object[key];
    entry.holders.push_back(this);
    if (entry.holders.size() > 1) return false;
    entry.bytes = size;
    table.bytes += size;
    table.unchecked_bytes += size;
    if (table.bytes < kBudget || table.unchecked_bytes < kBytesBetweenChecks) return false;
    table.unchecked_bytes = 0;
    return true;
  }

  const void* const key;
  const std::size_t size;
  const std::size_t own_references;
  std::size_t (*const count_references)(const void*);
  std::uint64_t serial = 0;

 private:
  void release() override {
    leave();
    Foreign::release();
  }

  void leave() noexcept {
    auto& table = immortal<Table>();
    const std::lock_guard lock(table.mutex);
    const auto entry = table.by_object.find(key);
    if (entry == table.by_object.end()) return;
    std::erase(entry->second.holders, this);
    if (!entry->second.holders.empty()) return;
    table.bytes -= entry->second.bytes;
    table.by_object.erase(entry);
  }
};

// Memory that would go back to its owner if some work ended.
struct Reclaimable {
  std::size_t bytes = 0;
  std::vector<Use> work;
};

// Returns the memory that only we refer to, by the age of its last use.
std::map<std::uint64_t, Reclaimable> find_reclaimable() {
  PinnedRecords arrays;
  {
    auto& table = immortal<Table>();
    const std::lock_guard lock(table.mutex);
    for (const auto& [object, entry] : table.by_object) {
      for (HeldArray* array : entry.holders) arrays.add(*array);
    }
  }
  std::map<std::uint64_t, Reclaimable> found;
  Reclaimable memory;
  std::size_t own_references = 0;
  for (auto record = arrays.records.begin(); record != arrays.records.end();) {
    const auto& array = static_cast<HeldArray&>(**record++);
    own_references += array.own_references;
    for (const Use use : array.uses()) memory.work.push_back(use);
    if (record != arrays.records.end() && static_cast<HeldArray&>(**record).key == array.key) continue;
    memory.bytes = array.size;
    if (const Owner object = array.object(); object && array.count_references(array.key) <= own_references)
      found.emplace(array.serial, memory);
    memory.work.clear();
    own_references = 0;
  }
  return found;
}

bool is_stuck(Timeline& timeline) {
  auto& table = immortal<Table>();
  const std::lock_guard lock(table.mutex);
  const auto known = table.stuck.find(&timeline);
  return known != table.stuck.end() && !timeline.has_ended(known->second);
}

// Returns true if the work has ended.
bool wait_within_limit(Use use) {
  Timeline& timeline = *use.timeline;
  const auto progress = [&] { return timeline.query_progress(use.number, Timeline::Effort::query); };
  if (progress() == Timeline::Progress::pending && !is_stuck(timeline) &&
      !wait_until([&] { return progress() != Timeline::Progress::pending; }, kWaitLimit)) {
    auto& table = immortal<Table>();
    const std::lock_guard lock(table.mutex);
    table.stuck[&timeline] = use.number;
  }
  return timeline.has_ended(use);
}

void stay_within(std::size_t budget) {
  const auto reclaimable = find_reclaimable();
  std::size_t bytes = 0;
  for (const auto& [serial, memory] : reclaimable) bytes += memory.bytes;
  if (bytes < budget) return;
  for (const auto& [serial, memory] : reclaimable) {
    if (bytes >= budget && std::ranges::all_of(memory.work, wait_within_limit)) bytes -= memory.bytes;
  }
  Reaper::get().release_due();
}

}  // namespace

Hold<Resource> find_held_array(const void* object) {
  auto& table = immortal<Table>();
  const std::lock_guard lock(table.mutex);
  const auto entry = table.by_object.find(object);
  if (entry == table.by_object.end()) return {};
  return Hold<Resource>::if_alive(entry->second.holders.back());
}

Hold<Resource> hold_array(ArrayOwner owner, std::size_t operation_bytes) {
  auto array = make<HeldArray>(owner);
  owner.object = nullptr;
  if (array->enter()) {
    const std::size_t bytes = std::max(operation_bytes + array->size, g_last_operation_bytes.load());
    stay_within(std::max(kBudget, 2 * bytes));
  }
  // References that belong to one import are not to be counted for other work.
  if (array->own_references == 1) Reaper::drop_later(make<Child<Resource>>("recent launch", *array));
  return array;
}

void note_operation_bytes(std::size_t bytes) noexcept {
  g_last_operation_bytes.store(bytes, std::memory_order_relaxed);
}

std::size_t held_bytes(const Resource& held) noexcept { return static_cast<const HeldArray&>(held).size; }

}  // namespace tenure::detail
