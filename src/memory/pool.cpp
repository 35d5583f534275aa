// Allocating from a pool. For its creation and release, see pool_setup.cpp.
#include "memory/pool.hpp"

#include "lifetime/reaper.hpp"
#include "memory/pressure.hpp"

namespace tenure::detail {

void Pool::evict_blocks() noexcept {
  if (!Cache::any_in_streams()) return;
  Cache::evict_everywhere(
      [&](const Resource& block) { return &static_cast<const PoolAllocation&>(block).pool() == this; });
}

// The cache must never be what raises the pool's use to a new peak.
void Pool::keep_the_peak_true(std::size_t size) {
  if (!caches_blocks || !Cache::any_in_streams()) return;
  const auto used = attribute<cuuint64_t>(CU_MEMPOOL_ATTR_USED_MEM_CURRENT);
  if (used + size > attribute<cuuint64_t>(CU_MEMPOOL_ATTR_USED_MEM_HIGH)) evict_blocks();
}

inline Hold<BufferImpl> Pool::reuse(std::size_t size, StreamImpl& stream) {
  if (stream.cache.empty() || stream.timeline().is_capturing()) return {};
  auto block =
      Hold<PoolAllocation>::adopt(static_cast<PoolAllocation*>(stream.cache.take({this, size}, size).leak()));
  if (block) block->leave_cache(stream);
  return block;
}

Hold<BufferImpl> Pool::allocate(std::size_t size, const Stream& stream) {
  const auto target = StreamImpl::resolve(stream);
  ContextState& context = *target->context();
  Timeline& timeline = target->timeline();
  if (timeline.is_exposed() ? !context.alive() : context.known_lost()) context.throw_lost();
  if (auto block = reuse(size, *target)) return block;

  if (origin == Origin::mapped) {
    throw ArgumentError("cannot allocate from a mapped pool: only the process that created it can");
  }
  Reaper::get().release_in_passing();
  // Host memory reaches the cache only once its work has ended, which that may just have found.
  if (auto block = reuse(size, *target)) return block;
  auto block = make<PoolAllocation>(0, size, *this, *target);
  if (size == 0) return block;
  const GilRelease gil_release;
  keep_the_peak_true(size);
  allocate_patiently({cu::MemAllocFromPoolAsync, context, size, limit_, true}, [&] {
    const Receipt receipt = target->queue().submit({op::Allocate{handle, size, &block->address}});
    if (receipt.is_declined()) {
      throw Error(
          "cannot allocate from a pool on a stream that is capturing; allocate before, or use a "
          "GraphMemoryResource");
    }
    // The block is not among the operation's uses, so that a failed attempt leaves no stamp.
    block->stamp({&timeline, receipt.number});
  });
  return block;
}

Hold<BufferImpl> Pool::adopt(CUdeviceptr address, std::size_t size, const Stream& stream) {
  return make<PoolAllocation>(address, size, *this, *StreamImpl::resolve(stream));
}

// The next user of host memory may be the host, which no stream orders.
Timeline* PoolAllocation::ordering_timeline() const noexcept {
  return pool_.memory_kind.host_accessible ? nullptr : lasting_timeline();
}

bool PoolAllocation::try_cache() noexcept {
  if (address == 0 || !pool_.caches_blocks || !pool_.has_open_handle() || lasting_timeline() == nullptr)
    return false;
  if (!std::exchange(marked_, true)) mark_cached(*this, &stream(), true);
  return stream().cache.try_put(*this, {&pool_, size}, &pool_);
}

// The driver documents that a pool may be destroyed with frees pending. But CUDA 13.0 then crashes, hangs or
// corrupts the heap, and to it a free is pending on any busy stream that has not been synchronized since.
std::optional<Use> PoolAllocation::try_release() {
  if (address == 0) return std::nullopt;
  const bool pool_may_be_destroyed = pool_.origin != Pool::Origin::drivers;
  Timeline* timeline = lasting_timeline();
  if (timeline == nullptr) {
    context()->free_idle_memory(address);
    if (pool_may_be_destroyed) context()->finish_frees();
    return std::nullopt;
  }
  // A stream that is stuck with a full queue would not take the free, and so would hold up the exit.
  const bool may_be_stuck =
      phase() == Phase::exiting &&
      timeline->query_progress(timeline->issued(), Timeline::Effort::query) != Timeline::Progress::ended;
  if (may_be_stuck || stream().queue().submit({op::Free{address}}).is_declined())
    return timeline->everything_queued();
  if (pool_may_be_destroyed) {
    pool_.stamp(timeline->until_idle());
    stream().stamp(timeline->until_idle());
  }
  return std::nullopt;
}

void PoolAllocation::leave_cache(StreamImpl& stream) noexcept {
  marked_ = false;
  mark_cached(*this, &stream, false);
}

}  // namespace tenure::detail
