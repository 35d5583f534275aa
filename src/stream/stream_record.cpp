// How streams are created, found and released.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>
#include <unordered_map>

#include "base/spin_lock.hpp"
#include "base/text.hpp"
#include "driver/library.hpp"
#include "lifetime/foreign.hpp"
#include "lifetime/memory_hooks.hpp"
#include "lifetime/presumed_uses.hpp"
#include "platform/profiler.hpp"
#include "stream/priority.hpp"
#include "stream/stream.hpp"

namespace tenure {
namespace detail {
namespace {

using Origin = StreamImpl::Origin;

bool is_default(CUstream handle) {
  return handle == nullptr || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
}

// True if the environment variable is a number other than 0.
bool is_set(const char* name) {
  const char* setting = std::getenv(name);
  return setting != nullptr && std::strtol(setting, nullptr, 10) != 0;
}

ContextState& context_of(CUstream handle) {
  CUcontext context = nullptr;
  cu::StreamGetCtx(handle, &context);
  return ContextState::of(context);
}

void create_handle(ContextState& context, const StreamOptions& options, CUstream& handle) {
  const int priority = require_priority(options.priority, &context);
  if (CUgreenCtx green = context.green_handle()) {
    if (!options.nonblocking) throw std::invalid_argument("a green context's streams must be nonblocking");
    return cu::GreenCtxStreamCreate(&handle, green, CU_STREAM_NON_BLOCKING, priority);
  }
  cu::StreamCreateWithPriority(&handle, options.nonblocking ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT,
                               priority);
}

// The streams that stay valid as long as their records, by handle.
class LastingStreams {
 public:
  void add(StreamImpl& stream) {
    const std::lock_guard lock(mutex_);
    records_.emplace(stream.id(), &stream);
  }
  void remove(const StreamImpl& stream) noexcept {
    const std::lock_guard lock(mutex_);
    const auto [first, last] = records_.equal_range(stream.id());
    const auto found = std::find_if(first, last, [&](const auto& entry) { return entry.second == &stream; });
    if (found != last) records_.erase(found);
  }
  Hold<StreamImpl> find(CUstream handle, bool only_created) {
    const std::lock_guard lock(mutex_);
    for (auto [entry, last] = records_.equal_range(reinterpret_cast<std::uintptr_t>(handle)); entry != last;
         ++entry) {
      StreamImpl* stream = entry->second;
      if ((only_created && stream->origin != Origin::created) || stream->context()->known_lost()) continue;
      if (auto hold = Hold<StreamImpl>::if_alive(stream)) return hold;
    }
    return {};
  }

 private:
  std::mutex mutex_;
  std::unordered_multimap<std::uintptr_t, StreamImpl*> records_;
};

// Each context's legacy default stream, once it has been used. The handle keeps the stream's cache open.
struct LegacyStreams {
  std::mutex mutex;
  std::unordered_map<const ContextState*, Stream> by_context;
};

Hold<StreamImpl> legacy_stream(ContextState& context) {
  auto& legacy = immortal<LegacyStreams>();
  {
    const std::lock_guard lock(legacy.mutex);
    const auto known = legacy.by_context.find(&context);
    if (known != legacy.by_context.end()) return Hold<StreamImpl>(peek<StreamImpl>(known->second));
  }
  const auto fresh = to_handle<Stream>(
      StreamImpl::foreign(Origin::borrowed, context, CU_STREAM_LEGACY, Visibility::permanent));
  const std::lock_guard lock(legacy.mutex);
  return Hold<StreamImpl>(peek<StreamImpl>(legacy.by_context.try_emplace(&context, fresh).first->second));
}

// The records of the bare handles that were given lately, so that each call does not need a new timeline.
struct RecentStreams {
  struct Entry {
    unsigned long long id = 0;
    Hold<StreamImpl> stream;
  };
  SpinLock lock;
  std::array<Entry, 64> entries;
};

Stream token(CUstream handle, Visibility visibility) {
  return to_handle<Stream>(make<StreamImpl>(Origin::token, nullptr, handle, visibility));
}

}  // namespace

StreamImpl::StreamImpl(Origin origin, ContextState* context, CUstream handle, Visibility visibility,
                       std::string name)
    : Resource(context, origin == Origin::token ? Release::plain : Release::driver, visibility),
      origin(origin),
      handle_(handle),
      name_(std::move(name)) {
  request_on_death();
}

StreamImpl::StreamImpl(StreamImpl& original, CUstream handle)
    : Resource(original.context(), Release::view, Visibility::unlisted),
      origin(original.origin == Origin::token ? Origin::token : Origin::alias),
      handle_(handle),
      name_(original.name_),
      original_(original.original_ != nullptr ? original.original_ : &original) {
  keep(*original_);
  Access::pin(*original_);  // For resolve(), which does not hold the alias.
}

StreamImpl::~StreamImpl() {
  if (original_ != nullptr) Access::unpin(*original_);
}

Hold<StreamImpl> StreamImpl::create(ContextState& context, const StreamOptions& options) {
  auto stream = make<StreamImpl>(Origin::created, &context, nullptr, Visibility::listed, options.name);
  {
    const DriverScope scope(&context);
    create_handle(context, options, stream->handle_);
    if (!options.name.empty()) {
      name_for_profiler(stream->handle_, options.name.c_str());
      if (const auto name_stream = DriverLibrary::get().name_stream)
        name_stream(stream->handle_, options.name.c_str());
    }
  }
  stream->queue_.emplace(*stream, stream->handle_, Timeline::Fencing::late);
  stream->nonblocking = options.nonblocking;
  immortal<LastingStreams>().add(*stream);
  if (options.batch || (options.nonblocking && is_set("TENURE_BATCH")))
    stream->queue().begin_batching({}, options.nonblocking);
  // A late fence on the legacy stream would make this one wait for every other that blocks.
  if (!options.nonblocking) legacy_stream(context)->timeline().fence_each_operation();
  return stream;
}

Hold<StreamImpl> StreamImpl::foreign(Origin origin, ContextState& context, CUstream handle,
                                     Visibility visibility) {
  auto stream = make<StreamImpl>(origin, &context, handle, visibility);
  stream->queue_.emplace(*stream, handle,
                         origin == Origin::bare ? Timeline::Fencing::eager : Timeline::Fencing::late);
  stream->timeline().expose();
  return stream;
}

bool StreamImpl::can_batch() {
  if (origin == Origin::bare || is_default(handle_)) return false;
  if (nonblocking) return *nonblocking;
  const DriverScope scope(context());
  // A stream that is capturing cannot be asked for its flags.
  unsigned flags = 0;
  if (!timeline().is_capturing()) cu::StreamGetFlags(handle_, &flags);
  return (flags & CU_STREAM_NON_BLOCKING) != 0;
}

CUstream StreamImpl::expose() noexcept {
  if (origin != Origin::token) original().queue().expose();
  return handle_;
}

Hold<StreamImpl> StreamImpl::resolve(const Stream& stream) {
  auto& given = peek<StreamImpl>(stream);
  if (given.origin == Origin::alias && phase() != Phase::forked) {
    if (given.is_closed() || !given.original_->try_hold_alive()) given.throw_closed();
    return Hold<StreamImpl>::adopt(given.original_);
  }
  auto record = acquire_record(given);
  if (record->origin == Origin::token) return shared(record->handle_);
  return record;
}

Hold<StreamImpl> StreamImpl::shared(CUstream handle) {
  if (handle == nullptr || handle == CU_STREAM_LEGACY) return legacy_stream(ContextState::require_current());
  ContextState* context = handle == CU_STREAM_PER_THREAD ? &ContextState::require_current() : nullptr;
  // Asking a capturing stream for its id would break the capture. What goes there is stamped on no timeline.
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cu::StreamIsCapturing(handle, &status);
  if (status != CU_STREAM_CAPTURE_STATUS_NONE)
    return foreign(Origin::bare, context != nullptr ? *context : context_of(handle), handle,
                   Visibility::permanent);
  // By id, since handles are recycled, and the per-thread stream's is the same on every thread.
  unsigned long long id = 0;
  cu::StreamGetId(handle, &id);
  auto& recent = immortal<RecentStreams>();
  RecentStreams::Entry& entry = recent.entries[id % recent.entries.size()];
  {
    const std::lock_guard lock(recent.lock);
    if (entry.stream && entry.id == id && entry.stream->has_handle(handle) &&
        !entry.stream->context()->known_lost()) {
      return entry.stream;
    }
  }
  auto stream = foreign(Origin::bare, context != nullptr ? *context : context_of(handle), handle,
                        Visibility::permanent);
  RecentStreams::Entry displaced{id, stream};
  const std::lock_guard lock(recent.lock);
  std::swap(entry, displaced);
  return stream;
}

Hold<StreamImpl> StreamImpl::permanent(CUstream handle) {
  auto stream = foreign(Origin::borrowed, context_of(handle), handle, Visibility::permanent);
  immortal<LastingStreams>().add(*stream);
  return stream;
}

Hold<StreamImpl> StreamImpl::find(CUstream handle) {
  require_cuda_usable();
  if (auto lasting = immortal<LastingStreams>().find(handle, false)) return lasting;
  return shared(handle);
}

void StreamImpl::forget_shared(ContextState& context) {
  {
    auto& legacy = immortal<LegacyStreams>();
    std::unique_lock lock(legacy.mutex);
    const auto entry = legacy.by_context.extract(&context);
    lock.unlock();
  }
  auto& recent = immortal<RecentStreams>();
  for (RecentStreams::Entry& entry : recent.entries) {
    RecentStreams::Entry displaced;
    const std::lock_guard lock(recent.lock);
    if (entry.stream && entry.stream->context() == &context) std::swap(entry, displaced);
  }
}

void StreamImpl::on_last_handle() noexcept {
  if (queue_) MemoryHooks::get().evict_cache_of(timeline());
}

void StreamImpl::on_death() noexcept {
  if (queue_) presume_last_use(*this, timeline());
}

void StreamImpl::release() {
  immortal<LastingStreams>().remove(*this);
  std::exception_ptr failure;
  try {
    if (queue_) queue_->close();
  } catch (...) {
    failure = std::current_exception();
  }
  if (origin == Origin::created && handle_ != nullptr && !keeps_handle_for_good) cu::StreamDestroy(handle_);
  if (failure) std::rethrow_exception(failure);
}

void StreamImpl::release_without_context() {
  immortal<LastingStreams>().remove(*this);
  if (queue_) queue_->close();
}

Stream alias_of(StreamImpl& stream) { return to_handle<Stream>(make<StreamImpl>(stream)); }

}  // namespace detail

using namespace detail;

Stream Stream::legacy_default() {
  static const Stream& stream = *new Stream(token(CU_STREAM_LEGACY, Visibility::permanent));
  return stream;
}

Stream Stream::per_thread_default() {
  static const Stream& stream = *new Stream(token(CU_STREAM_PER_THREAD, Visibility::permanent));
  return stream;
}

Stream Stream::default_stream() {
  return is_set("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM") ? per_thread_default() : legacy_default();
}

std::string Stream::name() const { return peek<StreamImpl>(*this).name(); }

Stream Stream::from_handle(CUstream handle, Owner owner) {
  if (is_default(handle)) return token(handle, Visibility::unlisted);
  auto stream = StreamImpl::foreign(owner ? Origin::borrowed : Origin::bare, context_of(handle), handle,
                                    Visibility::listed);
  if (owner) {
    stream->keep(*make<Foreign>("owner", std::move(owner)));
    // An owner cannot keep a stream of ours from being closed.
    if (auto own = immortal<LastingStreams>().find(handle, true)) stream->keep_hold(std::move(own));
    immortal<LastingStreams>().add(*stream);
  }
  return to_handle<Stream>(std::move(stream));
}

}  // namespace tenure
