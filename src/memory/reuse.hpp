// Note [Reuse]
// Each buffer is one whole block of the driver's. A dropped block waits in a cache (memory/cache.hpp), and
// serves the request that it fits best, which may be smaller. Blocks are never split, so whatever is cached
// can always go back. Splitting and merging are left to the driver's pool: before a source grows far past
// what its buffers have ever needed at once, it frees its oldest blocks there.
#pragma once

#include <atomic>

#include "memory/buffer.hpp"
#include "memory/cache.hpp"

namespace tenure::detail {

// The driver's pools grow in steps of this size.
inline constexpr std::size_t kPoolStep = std::size_t{32} << 20;

// The sums over the blocks that come from one place, and the decisions that follow from them.
class BlockSource {
 public:
  // The largest block that may serve a request of `size` bytes.
  std::size_t largest_fit(std::size_t size) const noexcept;
  // The size to give a new block: that of its buffer, or the next of four sizes in each doubling.
  std::size_t capacity_for(CacheKey key, std::size_t size) const noexcept;
  // Evicts old blocks of `key`, if a new one of `size` bytes would make the source hold too much.
  void make_room(CacheKey key, std::size_t size) const noexcept;
  // Forgets how much the buffers have needed, for a source that has just been emptied.
  void forget_demand() noexcept;
  // The same, and peak_without_overhead() starts again from the present.
  void forget_peaks() noexcept;

  std::size_t held() const noexcept { return held_.load(std::memory_order_relaxed); }
  // The peak of held() since the last call.
  std::size_t take_recent_peak() noexcept;
  // These two take a figure of the driver's, and leave out what is cached and what no buffer has asked for.
  std::size_t without_overhead(std::size_t used) const noexcept;
  std::size_t peak_without_overhead(std::size_t peak) const noexcept;

 private:
  friend class ReusableBuffer;
  using Bytes = std::atomic<std::size_t>;

  std::size_t allowed_slack() const noexcept;

  Bytes held_{0};            // The capacities of all blocks, cached ones too.
  Bytes requested_{0};       // The sizes of the live and parked buffers.
  Bytes slack_{0};           // What the blocks of those buffers have beyond that.
  Bytes demand_{0};          // The peak of requested_ since forget_demand().
  Bytes peak_requested_{0};  // The peak of requested_ before that.
  Bytes peak_held_{0};
  Bytes recent_peak_held_{0};
};

// A buffer whose block may serve another request after it.
class ReusableBuffer : public OwnedBuffer {
 public:
  // Enters the block in the sums. Call it as soon as the buffer has an address.
  void note_allocated(std::size_t block_size) noexcept;
  // Makes a block that has left a cache a buffer of `new_size` bytes. `stream` is null for memory that is in
  // no stream's order.
  void leave_cache(std::size_t new_size, StreamImpl* stream) noexcept;

 protected:
  using OwnedBuffer::OwnedBuffer;

  virtual BlockSource& blocks() const noexcept = 0;
  // What the driver takes for a block of this capacity, or nothing if there is no block.
  std::size_t granted_bytes() const noexcept;
  // Ends the buffer's use of the block, before that is offered to a cache.
  void enter_cache(StreamImpl* stream) noexcept;
  // Takes the block out of the sums. Call it once, whether or not the driver frees the block.
  void note_released() noexcept;

 private:
  void count_use() noexcept;
  void count_end_of_use() noexcept;
};

}  // namespace tenure::detail
