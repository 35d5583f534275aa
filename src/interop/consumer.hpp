#pragma once

#include <optional>

#include "interop/held_arrays.hpp"
#include "stream/stream.hpp"
#include "tenure/strided_view.hpp"

namespace tenure::detail {

// Stands for work that is about to be given other libraries' arrays: one operation on a stream, or one node
// of a graph. It decides which arrays have to be held, and orders the stream after their producers. It has to
// last until the operation has been submitted.
class ArrayConsumer {
 public:
  // Makes the consumer for a node, which is ordered after nothing and holds every array.
  ArrayConsumer() = default;
  // The stream is looked at only once an array turns up, and has to last as long as this object.
  explicit ArrayConsumer(const Stream& stream) noexcept : stream_(&stream) {}
  ArrayConsumer(const ArrayConsumer&) = delete;
  ArrayConsumer& operator=(const ArrayConsumer&) = delete;
  ~ArrayConsumer() {
    if (!held_.empty() || proxy_ != nullptr || issues_at_once_) finish();
  }

  bool has_stream() const noexcept { return stream_ != nullptr; }
  // Returns the device that the work runs on. A node has no device if the thread has no context.
  std::optional<int> device();
  // Returns true if the work's kernels can use the view's memory, which is the host's or another device's.
  bool can_reach(const StridedView& view);

  // Returns true if an array need not be held, given its producer's current stream. That is so if the work
  // goes to the same stream and is not captured, since the producer's allocator then keeps the memory in
  // order. The consumer must have a stream.
  bool may_borrow(CUstream producer);
  // Makes the consumer's stream, which must exist, wait for what is on the producer's stream on `device`.
  void wait_for(CUstream producer, int device);
  // Returns the handle of the consumer's stream, which must exist, for a producer that does the ordering
  // itself. Returns no handle while the stream is capturing, since a capture can wait for nothing outside it.
  std::optional<CUstream> handle_for_producer();

  // All that follows needs a stream too.

  bool is_capturing();
  // Returns the driver's number for the stream's capture, if that is another library's.
  std::optional<std::uint64_t> foreign_capture_id();
  // Returns true if the work goes to the stream that a producer means by that handle on `device`.
  bool is_on(CUstream producer, int device);
  // Does what wait_for() does, but only once for each stream. An idle one does not interrupt a batch.
  void follow(CUstream producer, int device);

  // These two keep an array's memory until the work has ended, which must not be captured. The first returns
  // false unless recent work has held that object. See Note [Held arrays].
  bool hold_again(const void* object);
  void hold(ArrayOwner owner);
  // Returns a stream that is never destroyed and that follows the work, for an allocator that can wait there
  // by itself. `is_producers` says that the allocator works on the consumer's stream anyway.
  CUstream lasting_stream(bool is_producers);
  // Keeps the work from being held back, for a producer whose allocator counts on the order of this stream.
  void issue_at_once() noexcept { issues_at_once_ = true; }

 private:
  void add(Hold<Resource> array);
  // Stamps what is held, and orders the proxy, now that the work has its number.
  void finish() noexcept;
  StreamImpl& target();
  ContextState* context();

  const Stream* stream_ = nullptr;
  Hold<StreamImpl> target_;
  std::optional<bool> is_capturing_;
  CUstream followed_ = nullptr;  // The stream that follow() was last given, on followed_device_.
  int followed_device_ = -1;
  SmallVector<Resource*, 8> held_;
  std::size_t held_bytes_ = 0;
  StreamImpl* proxy_ = nullptr;
  bool issues_at_once_ = false;
};

}  // namespace tenure::detail
