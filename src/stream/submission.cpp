#include "stream/submission.hpp"

#include "base/warning.hpp"

namespace tenure::detail {

[[gnu::noinline]] Submission::Extras::~Extras() {
  scope.reset();
  for (Resource* resource : captured_uses) {
    if (resource != nullptr) resource->drop_hold();
  }
}

Submission::Submission(StreamImpl& stream) : stream_(&stream) {
  require_cuda_usable();
  detach();
  extras().stream = Hold<StreamImpl>(stream);
  begin(true, {});
}

[[gnu::noinline]] void Submission::begin_on_any_stream(const Stream& stream, Scope scope,
                                                       Resources resources) {
  const StreamImpl::Origin origin = stream_->origin;
  if (origin == StreamImpl::Origin::token || origin == StreamImpl::Origin::alias)
    stream_ = (extras().stream = StreamImpl::resolve(stream)).get();
  // Some context's legacy stream, which need not be that of the current one.
  const bool is_legacy = origin != StreamImpl::Origin::token && stream_->handle == CU_STREAM_LEGACY;
  begin(scope == Scope::context || is_legacy, resources);
}

void Submission::begin(bool needs_context, Resources resources) {
  const auto require_stream = [&] {
    if (!holds_stream() && stream_->is_closed()) [[unlikely]]
      stream_->throw_closed();
  };
  require_stream();
  timeline_ = stream_->timeline;
  if (needs_context) {
    extras().scope.emplace(&context());
  } else if (timeline_->is_watched() ? !context().alive() : !context().recently_alive()) [[unlikely]] {
    context().throw_lost();
  }

  std::unique_lock lock(timeline_->submit_mutex_);
  // If it is open now, it lasts while we have the mutex, which its release needs.
  require_stream();
  if (timeline_->is_capturing()) [[unlikely]] {
    if (!holds_stream()) extras().stream = acquire_record(*stream_);
    lock.release();
    return use_all(resources);
  }
  // The streams that the whole process shares do not keep their context.
  if (Resource* keeper = context().keeper.load())
    keeper->stamp({timeline_, timeline_->submitted() + 1, false});
  lock.release()->raise_flag();
  stamp(resources);
}

[[gnu::noinline]] void Submission::use_all(Resources resources) {
  try {
    if (!is_captured()) holds_stream() ? stream_->stamp({timeline_, count_, false}) : use(*stream_);
    for (Resource* resource : resources) use(*resource);
  } catch (...) {
    end();
    throw;
  }
}

[[gnu::noinline]] void Submission::fence_and_unlock() noexcept {
  const std::exception_ptr failure = timeline_->fence_eagerly();
  timeline_->submit_mutex_.unlock();
  if (failure) warn("recording the event that follows each operation on this stream", failure);
}

void Submission::use_from_now_on(Resource& resource) {
  use(resource);
  if (is_captured()) {
    capture_->own_throughout(resource);
  } else if (timeline_->fencing_ == Timeline::Fencing::late) {
    resource.stamp({timeline_, count_, true});
    stream_->stamp({timeline_, count_, true});
  }
}

Capture& Submission::capture() {
  if (capture_ == nullptr) capture_ = (extras().capture = Capture::of(stream())).get();
  return *capture_;
}

[[gnu::noinline]] void Submission::hold_for_capture(Resource& resource) {
  capture();
  auto& uses = extras().captured_uses;
  uses.reserve(uses.size() + 1);
  uses.push_back(acquire_record(resource).leak());
}

[[gnu::noinline]] void Submission::hand_to_capture() {
  auto& uses = extras().captured_uses;
  if (uses.empty()) return;
  try {
    // The node runs in this stream's context, for longer than the stream may last.
    uses.reserve(uses.size() + 1);
    Resource* keeper = capture_->context() != &context() ? context().keeper.load() : nullptr;
    if (keeper != nullptr && keeper->try_hold_alive()) uses.push_back(keeper);
    capture_->own(stream(), uses);
  } catch (const CudaError&) {
    throw;  // The driver failed to say which node it is, and the graph as a whole has taken the resources.
  } catch (...) {
    // The graph has the node. Better to leak what it uses than to let it dangle.
    uses.clear();
    throw;
  }
}

}  // namespace tenure::detail
