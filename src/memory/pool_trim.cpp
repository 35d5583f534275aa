#include "memory/pool_trim.hpp"

#include <map>
#include <mutex>
#include <set>

#include "lifetime/idle_watch.hpp"
#include "lifetime/ledger.hpp"

namespace tenure::detail {
namespace {

// The driver trims only memory whose free the host has seen end, so these have to be synchronized first.
struct QueuedFrees {
  std::map<Timeline*, Use> streams;
  std::set<ContextState*> cleanup_streams;
  std::set<Pool*> pools;
};

struct Frees {
  std::mutex mutex;  // It is never held across a driver call, since a drop takes it.
  QueuedFrees queued;
};

// The pools that have been allocated from or freed to, with what each had from the system when last asked.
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

// Synchronizes the streams that are idle or fall idle within `limit`, and leaves the others in `queued`.
void finish_frees(QueuedFrees& queued, Clock::duration limit) {
  for (ContextState* context : std::exchange(queued.cleanup_streams, {}))
    run_cleanup("finishing a free", context, [&] { context->finish_frees(); });
  const auto is_finished = [](const auto& entry) {
    bool finished = true;
    run_cleanup("finishing a free", nullptr,
                [&] { finished = entry.first->synchronize_if_idle(entry.second); });
    return finished;
  };
  wait_until(
      [&] {
        std::erase_if(queued.streams, is_finished);
        return queued.streams.empty();
      },
      limit);
}

// Takes the frees that are queued, and puts back what is left of them.
class FreesInHand {
 public:
  FreesInHand() {
    const std::lock_guard lock(frees_.mutex);
    std::swap(queued, frees_.queued);
  }
  FreesInHand(const FreesInHand&) = delete;
  FreesInHand& operator=(const FreesInHand&) = delete;
  ~FreesInHand() {
    const std::lock_guard lock(frees_.mutex);
    frees_.queued.streams.merge(queued.streams);
    frees_.queued.pools.merge(queued.pools);
  }

  QueuedFrees queued;

 private:
  Frees& frees_ = immortal<Frees>();
};

bool trim_pools(Clock::duration limit) {
  FreesInHand frees;
  finish_frees(frees.queued, limit);
  auto& reservations = immortal<Reservations>();
  for (Pool* pool : frees.queued.pools) {
    run_cleanup("trimming a pool", nullptr, [&] {
      const DriverScope scope;
      const std::lock_guard lock(reservations.mutex);
      // A pool that is not in the table may have been destroyed.
      if (const auto found = reservations.by_pool.find(pool); found != reservations.by_pool.end())
        trim_to(*pool, 0, found->second);
    });
  }
  if (frees.queued.streams.empty()) frees.queued.pools.clear();
  return frees.queued.streams.empty();
}

}  // namespace

void note_free(Pool& pool, ContextState& context, Timeline* timeline) {
  // The driver cannot trim a pool that is shared between processes.
  if (pool.shared) return;
  const std::optional<Use> use = timeline != nullptr ? std::optional(timeline->until_idle()) : std::nullopt;
  {
    auto& frees = immortal<Frees>();
    const std::lock_guard lock(frees.mutex);
    frees.queued.pools.insert(&pool);
    if (use) {
      frees.queued.streams.insert_or_assign(timeline, *use);
    } else {
      frees.queued.cleanup_streams.insert(&context);
    }
  }
  IdleWatch::trim_pools.store(trim_pools, std::memory_order_release);
  IdleWatch::note_activity();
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
  {
    FreesInHand frees;
    finish_frees(frees.queued, {});
  }
  auto& reservations = immortal<Reservations>();
  const DriverScope scope;
  const std::lock_guard lock(reservations.mutex);
  trim_to(pool, keep, reservations.by_pool[&pool]);
}

}  // namespace tenure::detail
