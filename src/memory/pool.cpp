// Allocating from a pool. For its creation and release, see pool_setup.cpp.
#include "memory/pool.hpp"

#include "lifetime/reaper.hpp"
#include "memory/budgets.hpp"
#include "memory/cache.hpp"
#include "memory/pool_trim.hpp"
#include "memory/pressure.hpp"

namespace tenure::detail {

void Pool::evict_blocks() noexcept { Cache::evict_source(&blocks); }

// In a pool with a max_size, slack would take room that the user has counted on.
inline Hold<BufferImpl> Pool::reuse(std::size_t size, StreamImpl& stream) {
  if (!caches_blocks || size == 0) return {};
  auto [taken, last_use] =
      Cache::of(stream.timeline())
          .take({&blocks, stream.context()}, size, has_max_size_ ? size : blocks.largest_fit(size));
  if (!taken) return {};
  auto block = Hold<PoolAllocation>::adopt(static_cast<PoolAllocation*>(taken.leak()));
  block->move_to(stream, size);
  stream.reuse_barrier.note_reuse(last_use);
  return block;
}

Hold<BufferImpl> Pool::allocate(std::size_t size, const Stream& stream) {
  const auto target = StreamImpl::resolve(stream);
  ContextState& context = *target->context();
  Timeline& timeline = target->timeline();
  if (timeline.is_exposed() ? !context.alive() : context.known_lost()) context.throw_lost();
  const bool is_capturing = timeline.is_capturing();
  if (!is_capturing) {
    if (auto block = reuse(size, *target)) return block;
  }

  if (origin == Origin::mapped) {
    throw ArgumentError("cannot allocate from a mapped pool: only the process that created it can");
  }
  if (size == 0) return make<PoolAllocation>(0, size, *this, *target);
  if (!is_capturing) {
    // Each of these may bring parked blocks to the cache.
    Reaper::get().release_ordered_before(timeline);
    Reaper::get().release_in_passing();
    if (auto block = reuse(size, *target)) return block;
    if (wait_for_parked_budget()) {
      if (auto block = reuse(size, *target)) return block;
    }
  }
  return allocate_from_driver(size, *target);
}

[[gnu::noinline]] Hold<BufferImpl> Pool::allocate_from_driver(std::size_t size, StreamImpl& stream) {
  ContextState& context = *stream.context();
  Timeline& timeline = stream.timeline();
  auto block = make<PoolAllocation>(0, size, *this, stream);
  const GilRelease gil_release;
  const CacheKey key{&blocks, &context};
  // Only the first attempt asks for more than is needed.
  std::size_t wanted = has_max_size_ ? size : blocks.capacity_for(key, size);
  std::size_t capacity = size;
  blocks.make_room(key, size);
  allocate_patiently({cu::MemAllocFromPoolAsync, context, size, limit_, block.get()}, [&] {
    capacity = std::exchange(wanted, size);
    const Receipt receipt = stream.queue().submit({op::Allocate{handle, capacity, &block->address}});
    if (receipt.is_declined()) {
      // The stream is capturing. The graph will hold the buffer like any other that its nodes use.
      const DriverScope scope(&context);
      block->address = context.allocate_idle_memory(handle, capacity);
      return;
    }
    // The block is not among the operation's uses, so that a failed attempt leaves no stamp.
    block->stamp({&timeline, receipt.number});
    // The driver reuses what was freed on the stream, by other libraries too.
    stream.reuse_barrier.note_reuse(timeline.is_exposed() ? receipt.number
                                                          : timeline.work_before_last_free());
  });
  block->note_allocated(capacity);
  note_growth(context);
  return block;
}

void Pool::note_growth(ContextState& context) {
  if (update_reserved(*this) && !memory_kind.host_accessible) sample_free_memory(context);
}

Hold<BufferImpl> Pool::adopt(CUdeviceptr address, std::size_t size, const Stream& stream) {
  auto block = make<PoolAllocation>(address, size, *this, *StreamImpl::resolve(stream));
  block->note_allocated(size);
  return block;
}

// The next user of host memory may be the host, which no stream orders.
Timeline* PoolAllocation::ordering_timeline() const noexcept {
  return pool_.memory_kind.host_accessible ? nullptr : lasting_timeline();
}

// Other libraries' work on the block's own stream has left no stamp, since the free would have followed it.
// But the block's next buffer may be exported, or freed on another stream.
std::uint64_t PoolAllocation::mark_last_use() noexcept {
  Timeline* const order = ordering_timeline();
  if (order == nullptr) return 0;
  if (!order->is_exposed()) return order->numbered();
  const Use use = order->cover_queued_work();
  if (is_in_map) stamp(use);
  return use.number;
}

bool PoolAllocation::try_cache() noexcept {
  Timeline* const timeline = lasting_timeline();
  if (address == 0 || !pool_.caches_blocks || !pool_.has_open_handle() || timeline == nullptr || is_closed())
    return false;
  enter_cache(&stream());
  return Cache::of(*timeline).try_put(*this, {&pool_.blocks, context()}, mark_last_use(),
                                      {&stream(), &pool_});
}

void PoolAllocation::move_to(StreamImpl& target, std::size_t new_size) noexcept {
  leave_cache(new_size, &target);
  if (&stream() != &target) (void)replace_stream(target);
}

std::optional<Use> PoolAllocation::try_release() {
  if (address == 0) return std::nullopt;
  try {
    if (const std::optional<Use> obstacle = try_free()) return obstacle;
  } catch (...) {
    note_released();
    throw;
  }
  note_released();
  return std::nullopt;
}

// The driver documents that a pool may be destroyed with frees pending. But CUDA 13.0 then crashes, hangs or
// corrupts the heap, and to it a free is pending on any busy stream that has not been synchronized since.
std::optional<Use> PoolAllocation::try_free() {
  const bool pool_may_be_destroyed = pool_.origin != Pool::Origin::drivers;
  Timeline* timeline = lasting_timeline();
  if (timeline == nullptr) {
    context()->free_idle_memory(address);
    note_free(pool_, *context(), nullptr);
    if (pool_may_be_destroyed) context()->finish_frees();
    return std::nullopt;
  }
  // A stream that is stuck with a full queue would not take the free, and so would hold up the exit.
  const bool may_be_stuck =
      phase() == Phase::exiting &&
      timeline->query_progress(timeline->issued(), Timeline::Effort::query) != Timeline::Progress::ended;
  if (may_be_stuck || stream().queue().submit({op::Free{address}}).is_declined())
    return timeline->everything_queued();
  note_free(pool_, *context(), timeline);
  if (pool_may_be_destroyed) {
    pool_.stamp(timeline->until_idle());
    stream().stamp(timeline->until_idle());
  }
  return std::nullopt;
}

}  // namespace tenure::detail
