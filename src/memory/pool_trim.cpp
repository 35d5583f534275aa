#include "memory/pool_trim.hpp"

#include <map>
#include <mutex>

#include "memory/idle_watch.hpp"
#include "memory/ledger.hpp"

namespace tenure::detail {
namespace {

// The driver trims only memory whose free the host has seen end, so these have to be synchronized first. Each
// entry has the serial number of its latest free. It stays until it has been dealt with, so that no trim
// relies on what another thread is in the middle of.
struct QueuedFrees {
  std::uint64_t serial = 0;
  std::map<Timeline*, std::pair<Use, std::uint64_t>> streams;
  std::map<ContextState*, std::uint64_t> cleanup_streams;
  std::map<Pool*, std::uint64_t> pools;
};

struct Frees {
  std::mutex mutex;  // It is never held across a driver call, since a drop takes it.
  QueuedFrees queued;
};

// The pools that have been allocated from, with what each had from the system when last asked.
struct Reservations {
  std::mutex mutex;  // Held across driver calls, so that no pool is destroyed meanwhile.
  std::map<Pool*, std::size_t> by_pool;
};

// Needs the reservations' mutex.
bool read_reserved(const Pool& pool, std::size_t& known) {
  const auto reserved = pool.attribute<cuuint64_t>(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
  Ledger::note_reserved(known, reserved);
  return reserved > std::exchange(known, reserved);
}

// Needs the reservations' mutex and a DriverScope.
void trim_to(Pool& pool, std::size_t keep, std::size_t& known) {
  cu::MemPoolTrimTo(pool.handle, keep);
  pool.blocks.forget_demand();
  read_reserved(pool, known);
}

// Runs `action` with the pool's entry, unless the pool has been destroyed.
void with_reservation(Pool* pool, FunctionRef<void(std::size_t& known)> action) noexcept {
  run_cleanup("trimming a pool", nullptr, [&] {
    auto& reservations = immortal<Reservations>();
    const DriverScope scope;
    const std::lock_guard lock(reservations.mutex);
    if (const auto found = reservations.by_pool.find(pool); found != reservations.by_pool.end())
      action(found->second);
  });
}

QueuedFrees copy_frees() {
  auto& frees = immortal<Frees>();
  const std::lock_guard lock(frees.mutex);
  return frees.queued;
}

// Synchronizes the streams that are idle or fall idle within `limit`, and leaves the others in `copy`.
void finish_frees(QueuedFrees& copy, Clock::duration limit) {
  for (const auto& entry : copy.cleanup_streams)
    run_cleanup("finishing a free", entry.first, [&] { entry.first->finish_frees(); });
  const auto is_finished = [](const auto& entry) {
    bool finished = true;
    run_cleanup("finishing a free", nullptr,
                [&] { finished = entry.first->synchronize_if_idle(entry.second.first); });
    return finished;
  };
  wait_until(
      [&] {
        std::erase_if(copy.streams, is_finished);
        return copy.streams.empty();
      },
      limit);

  auto& frees = immortal<Frees>();
  const std::lock_guard lock(frees.mutex);
  std::erase_if(frees.queued.cleanup_streams, [&](const auto& entry) { return entry.second <= copy.serial; });
  std::erase_if(frees.queued.streams, [&](const auto& entry) {
    return entry.second.second <= copy.serial && !copy.streams.contains(entry.first);
  });
}

}  // namespace

void note_free(Pool& pool, ContextState& context, Timeline* timeline) {
  // The driver cannot trim a pool that is shared between processes.
  if (pool.shared) return;
  const std::optional<Use> use = timeline != nullptr ? std::optional(timeline->until_idle()) : std::nullopt;
  {
    auto& frees = immortal<Frees>();
    const std::lock_guard lock(frees.mutex);
    const std::uint64_t serial = ++frees.queued.serial;
    frees.queued.pools[&pool] = serial;
    if (use) {
      frees.queued.streams.insert_or_assign(timeline, std::pair(*use, serial));
    } else {
      frees.queued.cleanup_streams[&context] = serial;
    }
  }
  IdleWatch::note_activity();
}

bool trim_pools(Clock::duration limit) {
  QueuedFrees copy = copy_frees();
  finish_frees(copy, limit);
  for (const auto& entry : copy.pools)
    with_reservation(entry.first, [&](std::size_t& known) { trim_to(*entry.first, 0, known); });
  if (!copy.streams.empty()) return false;
  auto& frees = immortal<Frees>();
  const std::lock_guard lock(frees.mutex);
  std::erase_if(frees.queued.pools, [&](const auto& entry) { return entry.second <= copy.serial; });
  return true;
}

void trim_pools_past_budget() noexcept {
  QueuedFrees copy = copy_frees();
  const std::size_t budget = Ledger::cached_budget();
  for (const auto& entry : copy.pools) {
    Pool* const pool = entry.first;
    std::optional<std::size_t> keep;
    with_reservation(pool, [&](std::size_t& known) {
      // What is used beyond our blocks is another library's.
      const std::size_t used = pool->attribute<cuuint64_t>(CU_MEMPOOL_ATTR_USED_MEM_CURRENT);
      const std::size_t needed = used - std::min(used, pool->blocks.held()) + pool->blocks.take_recent_peak();
      read_reserved(*pool, known);
      if (known > needed && known - needed > budget) keep = needed + budget;
    });
    if (!keep) continue;
    finish_frees(copy, {});
    with_reservation(pool, [&](std::size_t& known) { trim_to(*pool, *keep, known); });
  }
}

bool update_reserved(Pool& pool) {
  auto& reservations = immortal<Reservations>();
  const GilRelease gil_release;
  const std::lock_guard lock(reservations.mutex);
  return read_reserved(pool, reservations.by_pool[&pool]);
}

void update_reserved_everywhere() {
  auto& reservations = immortal<Reservations>();
  const GilRelease gil_release;
  const std::lock_guard lock(reservations.mutex);
  for (auto& [pool, known] : reservations.by_pool) read_reserved(*pool, known);
}

void forget_pool(Pool& pool) noexcept {
  auto& reservations = immortal<Reservations>();
  const GilRelease gil_release;
  const std::lock_guard lock(reservations.mutex);
  if (const auto entry = reservations.by_pool.extract(&pool)) Ledger::note_reserved(entry.mapped(), 0);
}

void trim_pool(Pool& pool, std::size_t keep) {
  pool.evict_blocks();
  if (pool.shared) return;
  QueuedFrees copy = copy_frees();
  finish_frees(copy, {});
  auto& reservations = immortal<Reservations>();
  const DriverScope scope;
  const std::lock_guard lock(reservations.mutex);
  trim_to(pool, keep, reservations.by_pool[&pool]);
}

}  // namespace tenure::detail
