#include "memory/reuse.hpp"

#include <algorithm>
#include <bit>

#include "base/tracing.hpp"
#include "driver/bookkeeping.hpp"
#include "driver/library.hpp"
#include "memory/history.hpp"
#include "memory/ledger.hpp"

namespace tenure::detail {
namespace {

// The driver aligns every allocation to this.
constexpr std::size_t kAlignment = 512;
// The most that a block may have beyond its buffer, whatever their sizes.
constexpr std::size_t kMaxSlack = std::size_t{256} << 20;
// A block is at most this many times the size of its buffer.
constexpr std::size_t kMaxRatio = 4;
// Blocks this many times smaller than a request would make little room for it, and would soon be missed.
constexpr std::size_t kTooSmallToEvict = 16;

// Tells a checking driver that a block, which it sees as allocated, is in a cache of ours or has left it with
// a new size.
void mark_cached(BufferImpl& buffer, std::size_t capacity, StreamImpl* stream, bool cached) noexcept {
  const DriverLibrary& driver = DriverLibrary::get();
  if (driver.mark_cached == nullptr) [[likely]]
    return;
  // The driver would take the work that a batch is holding back for a use after the free.
  if (cached && stream != nullptr && stream->timeline().has_held_work()) return;
  std::optional<DriverScope> scope;
  try {
    scope.emplace(buffer.context());
    if (stream != nullptr && stream->timeline().is_capturing()) return;
  } catch (const Error&) {
    // An injected failure must not leave a block that is in use marked as freed.
    if (cached || buffer.context()->known_lost()) return;
  }
  auto* const handle = stream != nullptr ? reinterpret_cast<CUstream>(stream->id()) : nullptr;
  const bool was_marked = driver.mark_cached(buffer.address, handle, cached) == CUDA_SUCCESS;
  if (cached) return;
  // A block that was never marked is still its last buffer's allocation, whose work may be pending.
  if (driver.set_bounds != nullptr) driver.set_bounds(buffer.address, was_marked ? buffer.size : capacity);
  if (was_marked) return;
  if (driver.name_memory != nullptr) driver.name_memory(buffer.address, capacity, "");
  reveal_bookkeeping();
}

}  // namespace

// Nothing can reclaim the slack of a live buffer, so the sum of it is limited too.
std::size_t BlockSource::allowed_slack() const noexcept {
  const std::size_t allowed = Ledger::cached_budget() / 2;
  return std::min(allowed - std::min(allowed, slack_.load(kRelaxed)), kMaxSlack);
}

std::size_t BlockSource::largest_fit(std::size_t size) const noexcept {
  const std::size_t slack = std::min((kMaxRatio - 1) * std::min(size, kMaxSlack), allowed_slack());
  return std::max(size, size + slack + kAlignment - 1);
}

// A cached block that is a little too small shows that the sizes vary. Without rounding, each request that is
// slightly larger than all before it would then leave one more block behind.
std::size_t BlockSource::capacity_for(CacheKey key, std::size_t size) const noexcept {
  const std::size_t step = std::max(std::bit_floor(size) / 4, std::size_t{1});
  const std::size_t slack = -size % step;
  const bool is_rounded = size > kAlignment && slack <= allowed_slack() && size + slack > size &&
                          Cache::has_block(key, size / kMaxRatio, size - 1);
  return is_rounded ? size + slack : size;
}

// The limit is high, since the holes that evictions leave in the driver's pool cost more than the blocks did.
void BlockSource::make_room(CacheKey key, std::size_t size) const noexcept {
  const std::size_t demand = std::max(demand_.load(kRelaxed), requested_.load(kRelaxed) + size);
  const std::size_t limit = std::max(2 * demand - demand / 4, kPoolStep);
  if (const std::size_t wanted = held() + size; wanted > limit)
    Cache::evict_oldest(key, size / kTooSmallToEvict, wanted - limit);
}

void BlockSource::forget_demand() noexcept {
  raise_peak(peak_requested_, demand_.load(kRelaxed));
  demand_.store(requested_.load(kRelaxed), kRelaxed);
}

void BlockSource::forget_peaks() noexcept {
  forget_demand();
  peak_requested_.store(0, kRelaxed);
  peak_held_.store(held(), kRelaxed);
}

std::size_t BlockSource::take_recent_peak() noexcept {
  return std::max(recent_peak_held_.exchange(held(), kRelaxed), held());
}

std::size_t BlockSource::without_overhead(std::size_t used) const noexcept {
  return used - std::min(used, slack_.load(kRelaxed));
}

// What the driver's peak has beyond ours is another library's use of the same pool.
std::size_t BlockSource::peak_without_overhead(std::size_t peak) const noexcept {
  const std::size_t own = std::max(peak_requested_.load(kRelaxed), demand_.load(kRelaxed));
  return std::min(peak, own + peak - std::min(peak, peak_held_.load(kRelaxed)));
}

std::size_t ReusableBuffer::granted_bytes() const noexcept {
  return address != 0 ? (capacity() + kAlignment - 1) / kAlignment * kAlignment : 0;
}

void ReusableBuffer::note_allocated(std::size_t block_size) noexcept {
  if (address == 0) return;
  set_capacity(block_size);
  if (const auto set_bounds = DriverLibrary::get().set_bounds; set_bounds != nullptr && block_size != size)
    set_bounds(address, size);
  BlockSource& source = blocks();
  const std::size_t held = source.held_.fetch_add(capacity(), kRelaxed) + capacity();
  raise_peak(source.peak_held_, held);
  raise_peak(source.recent_peak_held_, held);
  count_use();
  Ledger::note_allocated(*this);
}

void ReusableBuffer::note_released() noexcept {
  if (address == 0) return;
  if (!is_unused) count_end_of_use();
  blocks().held_.fetch_sub(capacity(), kRelaxed);
}

void ReusableBuffer::enter_cache(StreamImpl* stream) noexcept {
  if (std::exchange(is_unused, true)) return;
  count_end_of_use();
  // The history reads the name.
  if (is_tracing()) History::note_dropped(*this);
  resize(capacity());
  forget_name();
  mark_cached(*this, capacity(), stream, true);
}

void ReusableBuffer::leave_cache(std::size_t new_size, StreamImpl* stream) noexcept {
  is_unused = false;
  resize(new_size);
  count_use();
  mark_cached(*this, capacity(), stream, false);
}

void ReusableBuffer::count_use() noexcept {
  BlockSource& source = blocks();
  raise_peak(source.demand_, source.requested_.fetch_add(size, kRelaxed) + size);
  if (size != capacity()) source.slack_.fetch_add(capacity() - size, kRelaxed);
}

void ReusableBuffer::count_end_of_use() noexcept {
  BlockSource& source = blocks();
  source.requested_.fetch_sub(size, kRelaxed);
  if (size != capacity()) source.slack_.fetch_sub(capacity() - size, kRelaxed);
}

}  // namespace tenure::detail
