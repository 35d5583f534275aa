#pragma once

#include <optional>

#include "stream/stream.hpp"
#include "tenure/strided_view.hpp"

namespace tenure::detail {

// Stands for work that is about to be given other libraries' arrays: one operation on a stream, or one node
// of a graph. It decides which arrays have to be held, and orders the stream after their producers.
class ArrayConsumer {
 public:
  // Makes the consumer for a node, which is ordered after nothing and holds every array.
  ArrayConsumer() = default;
  // The stream is looked at only once an array turns up, and has to last as long as this object.
  explicit ArrayConsumer(const Stream& stream) noexcept : stream_(&stream) {}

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

 private:
  StreamImpl& target();
  ContextState* context();

  const Stream* stream_ = nullptr;
  Hold<StreamImpl> target_;
};

}  // namespace tenure::detail
