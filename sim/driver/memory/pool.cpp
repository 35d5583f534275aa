#include "driver/memory/pool.hpp"

#include <algorithm>

namespace sim {
namespace {

// Pools that a trim may get something from.
using Slack = std::set<Pool*>;

Allocation::Place place_of(const CUmemPoolProps& properties) {
  require(settings().has_pools, "the device has no memory pools", CUDA_ERROR_NOT_SUPPORTED);
  if (properties.allocType == CU_MEM_ALLOCATION_TYPE_MANAGED) {
    if (properties.location.type != CU_MEM_LOCATION_TYPE_NONE) index_of(properties.location);
    require(!properties.handleTypes && !properties.maxSize, "a managed pool has no handles or maximum size");
    return Allocation::Place::managed;
  }
  require(properties.allocType == CU_MEM_ALLOCATION_TYPE_PINNED, "unknown type of allocation");
  require(properties.location.type != CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT,
          "a pool needs a definite location");
  require(properties.location.type != CU_MEM_LOCATION_TYPE_HOST || !properties.handleTypes,
          "a host pool can be shared only if it names a NUMA node");
  return index_of(properties.location) == host_location ? Allocation::Place::host : Allocation::Place::device;
}

std::size_t footprint_of(std::size_t size) { return round_up(size, allocation_alignment) + red_zone; }

}  // namespace

Arena::Arena(std::shared_ptr<Storage> storage, bool on_host)
    : storage(std::move(storage)),
      base(on_host ? address_of(this->storage->data()) : fresh_device_addresses(this->storage->size())) {}

Arena::~Arena() { forget_allocations(base, base + storage->size()); }

Pool::Pool(const CUmemPoolProps& properties)
    : properties(properties), place_(place_of(properties)), limit_(settings().memory) {
  if (properties.maxSize && properties.maxSize < limit_)
    limit_ = round_up(properties.maxSize, reservation_step);
  if (properties.location.type != CU_MEM_LOCATION_TYPE_NONE)
    (*access)[index_of(properties.location)] = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
}

Pool::~Pool() {
  immortal<Slack>().erase(this);
  if (on_device()) device_at(properties.location.id).used -= reserved;
}

void Pool::close() { release_threshold = 0; }

void Pool::open_arena(std::shared_ptr<Storage> storage, std::size_t offset) {
  arena_ = std::make_shared<Arena>(std::move(storage), !on_device());
  available_.add(offset, arena_->storage->size() - offset);
}

Allocation Pool::allocation_in_arena(std::size_t offset, std::size_t size, int device) {
  return {.origin = Allocation::Origin::pool,
          .place = place_,
          .device = on_device() ? properties.location.id : device,
          .begin = arena_->base + offset,
          .size = size,
          .host = arena_->storage->data() + offset,
          .storage = arena_->storage,
          // Every device reaches managed memory, whatever its pool says.
          .access = place_ == Allocation::Place::managed ? nullptr : access,
          .source = shared_from_this()};
}

void Pool::reserve(std::size_t bytes) {
  const std::size_t needed = round_up(bytes, reservation_step);
  if (needed <= reserved) return;
  // Making room trims other pools; this one is about to need what it has.
  immortal<Slack>().erase(this);
  if (on_device()) charge(device_at(properties.location.id), needed - reserved);
  reserved = needed;
  reserved_high = std::max(reserved_high, reserved);
}

std::optional<std::uint64_t> Pool::take_pending(std::size_t footprint, const Stream& stream) {
  for (auto& [id, pending] : pending_) {
    const auto fit = pending.by_size.lower_bound({footprint, 0});
    if (fit == pending.by_size.end()) continue;
    const std::uint64_t tick = fit->second;
    if ((id != stream.timeline().id && !reuse[0]) || !stream.clock().covers({pending.timeline, tick}))
      continue;
    pending.by_size.erase(fit);
    Pending::Block& block = pending.by_tick[tick];
    const std::uint64_t offset = block.offset;
    block = {offset + footprint, block.size - footprint};
    if (block.size) {
      pending.by_size.emplace(block.size, tick);
    } else {
      pending.by_tick.erase(tick);
    }
    pending_bytes_ -= footprint;
    return offset;
  }
  return std::nullopt;
}

void Pool::collect(std::uint64_t Timeline::* progress) {
  for (auto entry = pending_.begin(); entry != pending_.end();) {
    Pending& pending = entry->second;
    while (!pending.by_tick.empty() && pending.by_tick.begin()->first <= *pending.timeline.*progress) {
      const auto [tick, block] = *pending.by_tick.begin();
      pending.by_tick.erase(tick);
      pending.by_size.erase({block.size, tick});
      pending_bytes_ -= block.size;
      available_.add(block.offset, block.size);
    }
    entry = pending.by_tick.empty() ? pending_.erase(entry) : std::next(entry);
  }
}

std::uint64_t Pool::allocate(std::size_t size, Stream& stream) {
  const auto exhausted = [&] {
    fail(CUDA_ERROR_OUT_OF_MEMORY,
         text(size, " bytes are needed, and the pool has ", held_, " of its ", limit_, " in use"));
  };
  if (size > limit_ - held_) exhausted();
  if (!arena_) open_arena(std::make_shared<Storage>(capacity()), 0);
  const std::size_t footprint = footprint_of(size);
  // What merely happens to have ended is reused only under pressure, so that most programs get the same
  // addresses on every run.
  const bool pressed = pending_bytes_ > (4 << 20) || pending_.size() > 32;
  collect(pressed ? &Timeline::completed : &Timeline::observed);
  std::optional<std::uint64_t> offset = take_pending(footprint, stream);
  const bool idle = !offset;
  if (!offset) offset = available_.take(footprint);
  while (!offset) {
    if (pending_.empty()) exhausted();
    const Pending& first = pending_.begin()->second;
    if (!first.by_tick.empty()) await({first.timeline, first.by_tick.begin()->first});
    collect(&Timeline::completed);
    offset = available_.take(footprint);
  }
  Allocation allocation = allocation_in_arena(*offset, size, stream.device().ordinal);
  allocation.birthplace = stream.enqueue({}).own.timeline;
  try {
    if (size > limit_ - held_) exhausted();
    reserve(held_ + footprint - red_zone);
  } catch (const Error&) {
    defer(stream, {*offset, footprint});
    immortal<Slack>().insert(this);
    throw;
  }
  held_ += footprint - red_zone;
  used += size;
  used_high = std::max(used_high, used);
  const auto added = add_allocation(std::move(allocation));
  if (idle && !added->pattern) write_pattern(added->host, size);
  return added->begin;
}

void Pool::defer(const Stream& stream, Pending::Block block) {
  const Stamp& last = stream.clock().own;
  Pending& pending = pending_[last.timeline->id];
  pending.timeline = last.timeline;
  pending.by_tick[last.tick] = block;
  pending.by_size.emplace(block.size, last.tick);
  pending_bytes_ += block.size;
}

void Pool::reclaim(const Allocation& allocation, Stream* stream) {
  const std::size_t size = allocation.capacity();
  const Pending::Block block{allocation.begin - arena_->base, footprint_of(size)};
  used -= size;
  held_ -= block.size - red_zone;
  immortal<Slack>().insert(this);
  if (stream) {
    defer(*stream, block);
  } else {
    available_.add(block.offset, block.size);
  }
}

bool Pool::trim(std::size_t keep) {
  collect(&Timeline::completed);
  const std::size_t busy = std::max(held_ + pending_bytes_, std::min(keep, reserved));
  const std::size_t needed = round_up(busy, reservation_step);
  if (needed < reserved) {
    if (on_device()) device_at(properties.location.id).used -= reserved - needed;
    reserved = needed;
    for (const auto& [offset, size] : available_.ranges()) arena_->storage->discard(offset, size);
  }
  return reserved > round_up(held_, reservation_step);
}

void trim_pools_to_threshold() {
  std::erase_if(immortal<Slack>(), [](Pool* pool) { return !pool->trim(pool->release_threshold); });
}

void trim_pools_fully() {
  std::erase_if(immortal<Slack>(), [](Pool* pool) { return !pool->trim(0); });
}

}  // namespace sim
