// Allocating from a pool. For its creation and release, see pool_setup.cpp.
#include "memory/pool.hpp"

#include "ipc/lender.hpp"
#include "lifetime/reaper.hpp"
#include "memory/pressure.hpp"
#include "stream/submission.hpp"

namespace tenure::detail {

void Pool::evict_blocks() noexcept {
  if (!Cache::any_in_streams()) return;
  Cache::evict_everywhere(
      [&](const Resource& block) { return &static_cast<const PoolAllocation&>(block).pool == this; });
}

// The cache must never be what raises the pool's use to a new peak.
void Pool::keep_the_peak_true(std::size_t size) {
  if (!caches_blocks || !Cache::any_in_streams()) return;
  const auto used = attribute<cuuint64_t>(CU_MEMPOOL_ATTR_USED_MEM_CURRENT);
  if (used + size > attribute<cuuint64_t>(CU_MEMPOOL_ATTR_USED_MEM_HIGH)) evict_blocks();
}

inline Hold<BufferImpl> Pool::reuse(std::size_t size, StreamImpl& stream) {
  if (stream.blocks.empty() || stream.timeline->is_capturing()) return {};
  auto block = Hold<PoolAllocation>::adopt(
      static_cast<PoolAllocation*>(stream.blocks.take({this, size}, size).leak()));
  if (block) block->leave_cache(stream);
  return block;
}

Hold<BufferImpl> Pool::allocate(std::size_t size, const Stream& stream) {
  const auto target = StreamImpl::resolve(stream);
  ContextState& context = *target->home;
  Timeline& timeline = *target->timeline;
  if (timeline.is_watched() ? !context.alive() : context.known_lost()) context.throw_lost();
  if (auto block = reuse(size, *target)) return block;

  if (origin == Origin::mapped) {
    throw ArgumentError("cannot allocate from a mapped pool: only the process that created it can");
  }
  Reaper::get().reap_in_passing();
  // Host memory reaches the cache only once its work has ended, which that may just have found.
  if (auto block = reuse(size, *target)) return block;
  auto block = make<PoolAllocation>(0, size, *this, *target);
  if (size == 0) return block;
  const GilRelease gil_release;
  keep_the_peak_true(size);
  allocate_patiently({cu::MemAllocFromPoolAsync, context, size, limit_, true}, [&] {
    Submission submission(*target);
    if (submission.is_captured()) {
      throw Error(
          "cannot allocate from a pool on a stream that is capturing; allocate before, or use a "
          "GraphMemoryResource");
    }
    CUdeviceptr address = 0;
    const CUresult code = cu::MemAllocFromPoolAsync.attempt(&address, size, handle, submission.stream());
    if (code != CUDA_SUCCESS) return code;
    block->address = address;
    submission.use(*block);
    return code;
  });
  return block;
}

Hold<BufferImpl> Pool::adopt(CUdeviceptr address, std::size_t size, const Stream& stream) {
  return make<PoolAllocation>(address, size, *this, *StreamImpl::resolve(stream));
}

void PoolAllocation::release() {
  if (address == 0) return;
  Timeline* timeline = lasting_timeline();
  // Without its own stream, all its work has ended, and any stream will do.
  CUstream where = timeline != nullptr ? stream().handle : context()->cleanup_stream();
  cu::MemFreeAsync(address, where);
  if (pool.has(kPermanent)) return;

  // The driver documents that a pool may be destroyed with frees pending. But CUDA 13.0 then crashes, hangs
  // or corrupts the heap, and to it a free is pending on any busy stream that has not been synchronized
  // since.
  if (timeline == nullptr) return cu::StreamSynchronize(where);  // It carries nothing but frees.
  pool.stamp(timeline->whole_stream());
  stream().stamp(timeline->whole_stream());
}

Cache* PoolAllocation::cache() noexcept {
  const bool reusable =
      address != 0 && pool.caches_blocks && pool.has_open_handle() && lasting_timeline() != nullptr;
  return reusable ? &stream().blocks : nullptr;
}

void PoolAllocation::entering_cache() noexcept {
  if (!std::exchange(marked_, true)) mark_cached(*this, &stream(), true);
}

// So that close() makes the release, and throws its failure, if the last importer has just gone.
void PoolAllocation::abandoned() noexcept {
  if (pool.shared) settle_leases();
}

void PoolAllocation::leave_cache(StreamImpl& stream) noexcept {
  marked_ = false;
  mark_cached(*this, &stream, false);
}

}  // namespace tenure::detail
