#pragma once

#include <optional>

#include "stream/stream.hpp"
#include "tenure/strided_view.hpp"

namespace tenure::detail {

// The work that is about to be given other libraries' arrays: one operation on a stream, or one node of a
// graph. It decides which arrays have to be held, and orders the stream after their producers.
class ArrayConsumer {
 public:
  // For a node, which is ordered after nothing and holds every array.
  ArrayConsumer() = default;
  // The stream is looked at only once an array turns up, and has to last as long as this object.
  explicit ArrayConsumer(const Stream& stream) noexcept : stream_(&stream) {}

  bool has_stream() const noexcept { return stream_ != nullptr; }
  // The device that the work runs on. There is none for a node, where the thread has no context.
  std::optional<int> device();
  // True if kernels can use that memory, which is the host's or another device's.
  bool can_reach(const StridedView& view);

  // The next three need a stream. This one returns true if an array need not be held, given its producer's
  // current stream. That is so if the work goes to the same stream and is not captured, since the producer's
  // allocator then keeps the memory in order.
  bool may_borrow(CUstream producer);
  // Makes the stream wait for what is on the producer's stream, which is one of `device`.
  void wait_for(CUstream producer, int device);
  // The handle for a producer that does the ordering itself. There is none while the stream is capturing,
  // since a capture can wait for nothing outside it.
  std::optional<CUstream> handle_for_producer();

 private:
  StreamImpl& target();
  ContextState* context();

  const Stream* stream_ = nullptr;
  Hold<StreamImpl> target_;
};

}  // namespace tenure::detail
