#include "driver/memory/allocation.hpp"

#include <algorithm>
#include <utility>

#include "driver/memory/checker.hpp"
#include "driver/memory/pool.hpp"
#include "driver/queue/context.hpp"

namespace sim {
namespace {

constexpr std::uint64_t first_device_address = std::uint64_t{1} << 50;
constexpr std::uint64_t first_graph_address = std::uint64_t{1} << 55;
constexpr std::uint64_t last_address = std::uint64_t{1} << 56;
constexpr std::size_t max_graves = 4096;
constexpr std::size_t max_grave_bytes = 8 << 20;

struct Superseded {
  std::uint64_t when;
  std::shared_ptr<Allocation> allocation;
};

struct Grave {
  std::uint64_t begin;
  std::uint64_t born;
  std::size_t bytes;
};

struct Index {
  std::map<std::uint64_t, std::shared_ptr<Allocation>> latest;  // No two overlap.
  // Those that left `latest` while a task that may use them was pending, oldest first.
  std::vector<Superseded> history;
  std::size_t sweep_at = 0;
  std::deque<Grave> graves;  // The freed ones in `latest`, oldest first.
  std::size_t grave_bytes = 0;
  std::uint64_t next_device_address = first_device_address;
  std::uint64_t next_graph_address = first_graph_address;
};

Index& index() { return immortal<Index>(); }

bool needed(const Superseded& old) { return has_pending_task(old.allocation->born, old.when); }

void supersede(std::uint64_t begin) {
  Index& all = index();
  Superseded old{next_sequence(), std::move(all.latest.extract(begin).mapped())};
  if (all.history.size() >= all.sweep_at || (!all.history.empty() && !has_pending_task(0, old.when))) {
    std::erase_if(all.history, [](const Superseded& entry) { return !needed(entry); });
    all.sweep_at = 2 * all.history.size() + 8;
  }
  if (needed(old)) all.history.push_back(std::move(old));
}

void bury(const Allocation& allocation, std::size_t bytes) {
  Index& all = index();
  all.graves.push_back({allocation.begin, allocation.born, bytes});
  all.grave_bytes += bytes;
  while (all.graves.size() > max_graves || all.grave_bytes > max_grave_bytes) {
    const Grave grave = all.graves.front();
    all.graves.pop_front();
    all.grave_bytes -= grave.bytes;
    const auto found = all.latest.find(grave.begin);
    if (found != all.latest.end() && found->second->born == grave.born) supersede(grave.begin);
  }
}

std::uint64_t advance(std::uint64_t& next, std::uint64_t end, std::size_t size, std::size_t alignment = 1) {
  constexpr std::size_t large = 2 << 20;
  const std::uint64_t begin =
      round_up(next, std::max(alignment, size >= large ? large : allocation_alignment));
  require(begin < end && size < end - begin, "no addresses are left", CUDA_ERROR_OUT_OF_MEMORY);
  next = begin + size + red_zone;
  return begin;
}

// A pool writes the pattern itself where it cannot be lazy, since only the pool knows whether a block is
// idle.
void renew_contents(Allocation& allocation) {
  using enum Allocation::Origin;
  const Allocation::Origin origin = allocation.origin;
  allocation.pattern.reset();
  allocation.shadow.reset();
  allocation.name.clear();
  if (origin == pinned || origin == managed || origin == heap) {
    write_pattern(allocation.host, allocation.size);
  } else if (allocation.place == Allocation::Place::device && origin != mapping && origin != variable &&
             !allocation.storage->is_shared()) {
    allocation.pattern.emplace();
  }
}

struct DeviceCharge : Source {
  void reclaim(const Allocation& allocation, Stream*) override {
    device_at(allocation.device).used -= round_up(allocation.capacity(), allocation_alignment);
  }
};

}  // namespace

bool Allocation::allows(int location, bool write) const {
  return !access ||
         (*access)[location] > (write ? CU_MEM_ACCESS_FLAGS_PROT_READ : CU_MEM_ACCESS_FLAGS_PROT_NONE);
}

std::uint64_t fresh_device_addresses(std::size_t size, std::size_t alignment) {
  return advance(index().next_device_address, first_graph_address, size, alignment);
}

std::uint64_t fresh_graph_addresses(std::size_t size) {
  return advance(index().next_graph_address, last_address, size);
}

bool is_device_address(std::uint64_t address) { return address >= first_device_address; }

bool is_graph_address(std::uint64_t address) {
  return address >= first_graph_address && address < index().next_graph_address;
}

void charge(Device& device, std::size_t bytes) {
  if (bytes > settings().memory - device.used) trim_pools_fully();
  const std::size_t available = settings().memory - device.used;
  if (bytes > available) {
    fail(CUDA_ERROR_OUT_OF_MEMORY,
         text(bytes, " bytes are needed, and device ", device.ordinal, " has ", available, " free"));
  }
  device.used += bytes;
}

std::shared_ptr<Allocation> allocate(const Context& context, Allocation::Origin origin, std::size_t size,
                                     std::size_t alignment) {
  using enum Allocation::Origin;
  Allocation allocation{
      .origin = origin, .device = context.device.ordinal, .size = size, .context = &context.root()};
  const bool on_host = origin == pinned || origin == managed;
  if (size > (on_host ? host_memory_size() : settings().memory)) {
    fail(CUDA_ERROR_OUT_OF_MEMORY,
         text(size, " bytes are more than the ", on_host ? "host" : "device", " has"));
  }
  if (on_host) {
    allocation.place = origin == pinned ? Allocation::Place::host : Allocation::Place::managed;
    alignment = std::max(alignment, size < page_size() ? allocation_alignment : page_size());
    allocation.storage = std::make_shared<Storage>(size + red_zone, alignment);
    allocation.begin = address_of(allocation.storage->data());
  } else {
    allocation.place = Allocation::Place::device;
    allocation.storage = std::make_shared<Storage>(size);
    allocation.begin = fresh_device_addresses(size, alignment);
    allocation.access = context.device.peers;
    allocation.source = std::make_shared<DeviceCharge>();
    charge(context.device, round_up(size, allocation_alignment));
  }
  allocation.host = allocation.storage->data();
  return add_allocation(std::move(allocation));
}

std::shared_ptr<Allocation> add_allocation(Allocation allocation) {
  // With the red zone, or an overrun would be taken for a use of what was there before.
  const bool pooled = allocation.origin == Allocation::Origin::pool && !allocation.export_id;
  forget_allocations(allocation.begin, allocation.end() + (pooled ? red_zone : 0));
  renew_contents(allocation);
  allocation.born = next_sequence();
  if (!allocation.id) allocation.id = allocation.born;
  auto added = std::make_shared<Allocation>(std::move(allocation));
  index().latest.emplace(added->begin, added);
  return added;
}

void free_allocation(const std::shared_ptr<Allocation>& allocation, Stream* stream) {
  using enum Allocation::Origin;
  if (allocation->freed) return;
  allocation->freed = true;
  const bool orderly = release(*allocation, stream ? stream->enqueue({}) : Clock{});
  const std::shared_ptr<Source> source = std::move(allocation->source);
  if (source) source->reclaim(*allocation, stream);
  if (allocation->origin == registered) return forget_allocations(allocation->begin, allocation->end());
  if (allocation->origin == pool) return bury(*allocation, 0);
  // A mapping's storage is shared with other mappings, and a stream may not be done with the contents.
  const bool wipe = allocation->origin != mapping && !stream && orderly;
  bury(*allocation, wipe ? allocation->storage->spoil() : allocation->size);
}

void free_in_kernel(Allocation& allocation, const Clock& clock) {
  allocation.freed = true;
  release(allocation, clock, "a kernel's free");
  std::exchange(allocation.source, nullptr)->reclaim(allocation, nullptr);
  bury(allocation, allocation.size);
}

void free_allocations_of(const Context& context) {
  std::vector<std::shared_ptr<Allocation>> owned;
  for (const auto& [begin, allocation] : index().latest) {
    if (allocation->context == &context && !allocation->freed) owned.push_back(allocation);
  }
  for (const auto& allocation : owned) free_allocation(allocation, nullptr);
}

void forget_allocations(std::uint64_t begin, std::uint64_t end) {
  while (const auto overlap = first_allocation_in(begin, end)) supersede(overlap->begin);
}

std::shared_ptr<Allocation> first_allocation_in(std::uint64_t begin, std::uint64_t end) {
  const auto& latest = index().latest;
  const auto next = latest.upper_bound(begin);
  if (next != latest.begin() && std::prev(next)->second->contains(begin)) return std::prev(next)->second;
  return next != latest.end() && next->first < end ? next->second : nullptr;
}

std::shared_ptr<Allocation> allocation_at(std::uint64_t address) {
  return first_allocation_in(address, address);
}

std::shared_ptr<Allocation> live_allocation_at(std::uint64_t address) {
  auto allocation = allocation_at(address);
  return allocation && !allocation->freed ? allocation : nullptr;
}

Allocation* allocation_as_of(std::uint64_t address, std::uint64_t sequence) {
  Allocation* latest = allocation_at(address).get();
  if (latest && latest->born < sequence) return latest;
  const auto& history = index().history;
  auto old = std::partition_point(history.begin(), history.end(),
                                  [&](const Superseded& entry) { return entry.when < sequence; });
  for (; old != history.end(); ++old) {
    if (old->allocation->born < sequence && old->allocation->contains(address)) return old->allocation.get();
  }
  return latest;
}

std::shared_ptr<Allocation> allocation_to_free(std::uint64_t address) {
  auto allocation = allocation_at(address);
  if (!allocation || allocation->begin != address) {
    fail(CUDA_ERROR_INVALID_VALUE, text(Hex{address}, " is not the start of an allocation"));
  }
  if (allocation->freed) report_double_free(*allocation);
  return allocation;
}

}  // namespace sim

// For a cache above the driver that has handed a block to a smaller request.
extern "C" [[gnu::visibility("default")]] CUresult tenureSimSetBounds(CUdeviceptr address, size_t size) {
  return sim::api([&] {
    const auto allocation = sim::allocation_to_free(address);
    const std::size_t allocated = allocation->capacity();
    sim::require(size > 0 && size <= allocated, "the size is not within the allocation");
    allocation->size = size;
    allocation->slack = allocated - size;
  });
}

// For tests of leaks.
extern "C" [[gnu::visibility("default")]] CUresult tenureSimCountAllocations(size_t* count) {
  return sim::api([&] {
    sim::arg(count) =
        std::ranges::count_if(sim::index().latest, [](const auto& entry) { return !entry.second->freed; });
  });
}
