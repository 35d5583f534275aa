// The public calls of batching. See Note [Batching] in batch.hpp.
#include "stream/stream.hpp"
#include "tenure/stream_batch.hpp"

namespace tenure {

using namespace detail;

BatchScope::BatchScope(const Stream& stream, BatchOptions options) : options_(options) {
  const auto target = StreamImpl::resolve(stream);
  require_cuda_usable();
  // An alias keeps the stream even if the user closes it inside the scope.
  stream_ = alias_of(*target);
  target->queue().begin_batching(options, target->can_batch());
}

BatchScope::~BatchScope() {
  if (may_release()) peek<StreamImpl>(stream_).original().queue().end_batching(options_);
}

BatchScope Stream::batch() const { return BatchScope(*this); }
BatchScope Stream::batch(const BatchOptions& options) const { return BatchScope(*this, options); }

void Stream::flush() const {
  const auto stream = StreamImpl::resolve(*this);
  require_cuda_usable();
  stream->queue().flushed();
}

BatchCounters Stream::batch_counters() const {
  const auto stream = StreamImpl::resolve(*this);
  require_cuda_usable();
  return stream->queue().batch_counters();
}

}  // namespace tenure
