// How streams are created, found and released.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>
#include <unordered_map>

#include "base/text.hpp"
#include "device/context.hpp"
#include "lifetime/foreign.hpp"
#include "stream/stream.hpp"

namespace tenure {
namespace detail {
namespace {

using Origin = StreamImpl::Origin;

constexpr Cache::Limits kBlockLimits{.count = 64, .bytes = std::size_t{64} << 20};
constexpr unsigned kShared = Resource::kPermanent | Resource::kUnlisted;

bool is_default(CUstream handle) {
  return handle == nullptr || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
}

unsigned traits_of(Origin origin) {
  return origin == Origin::token
             ? Resource::kUnlisted
             : Resource::kCallsDriver | Resource::kNoticesAbandon | Resource::kSynchronizes;
}

ContextState& context_of(CUstream handle) {
  CUcontext context = nullptr;
  cu::StreamGetCtx(handle, &context);
  return ContextState::of(context);
}

// The streams that stay valid as long as their records, by handle.
struct LastingStreams {
  SpinLock lock;
  std::unordered_multimap<CUstream, StreamImpl*> records;

  void add(StreamImpl& stream) {
    const std::lock_guard guard(lock);
    records.emplace(stream.handle, &stream);
  }
  void remove(const StreamImpl& stream) noexcept {
    const std::lock_guard guard(lock);
    const auto [first, last] = records.equal_range(stream.handle);
    const auto found = std::find_if(first, last, [&](const auto& entry) { return entry.second == &stream; });
    if (found != last) records.erase(found);
  }
  // Empty unless we have created that stream.
  Hold<StreamImpl> created(CUstream handle) {
    const std::lock_guard guard(lock);
    for (auto [entry, last] = records.equal_range(handle); entry != last; ++entry) {
      StreamImpl* stream = entry->second;
      if (stream->origin == Origin::created && !stream->home->known_lost() && stream->try_hold_alive())
        return Hold<StreamImpl>::adopt(stream);
    }
    return {};
  }
};

Hold<StreamImpl> foreign(Origin origin, ContextState& context, CUstream handle, unsigned traits) {
  auto stream = make<StreamImpl>(origin, &context, handle, traits);
  const auto fencing = origin == Origin::bare ? Timeline::Fencing::eager : Timeline::Fencing::late;
  stream->timeline = &Timeline::open(context, handle, fencing);
  stream->timeline->expose();
  return stream;
}

Hold<StreamImpl> legacy_stream(ContextState& context) {
  Resource* known = context.legacy_stream.load();
  if (known == nullptr) {
    // It keeps a handle for good, and with that its cache open.
    const auto stream = to_handle<Stream>(foreign(Origin::borrowed, context, CU_STREAM_LEGACY, kShared));
    if (context.legacy_stream.compare_exchange_strong(known, Access::record(stream))) {
      known = Access::record(stream);
      Access::leak_handle(*known);
    }
  }
  return Hold<StreamImpl>(static_cast<StreamImpl&>(*known));
}

struct RecentStreams {
  struct Entry {
    unsigned long long id = 0;
    Hold<StreamImpl> stream;
  };
  SpinLock lock;
  std::array<Entry, 64> entries;
};

Stream token(CUstream handle, unsigned traits) {
  return to_handle<Stream>(make<StreamImpl>(Origin::token, nullptr, handle, traits));
}

}  // namespace

StreamImpl::StreamImpl(Origin origin, ContextState* context, CUstream handle, unsigned traits)
    : Resource(context, traits | traits_of(origin)),
      origin(origin),
      home(context),
      handle(handle),
      blocks(kBlockLimits, this) {}

StreamImpl::StreamImpl(StreamImpl& original)
    : Resource(nullptr, kView | kUnlisted),
      origin(original.origin == Origin::token ? Origin::token : Origin::alias),
      home(original.home),
      handle(original.handle),
      timeline(original.timeline),
      blocks(kBlockLimits, this),
      original_(original.original_ != nullptr ? original.original_ : &original) {
  keep(*original_);
  Access::pin(*original_);  // For resolve(), which does not hold the alias.
}

StreamImpl::~StreamImpl() {
  if (original_ != nullptr) Access::unpin(*original_);
}

Hold<StreamImpl> StreamImpl::create(ContextState& context, FunctionRef<void(CUstream&)> create_handle) {
  auto stream = make<StreamImpl>(Origin::created, &context, nullptr);
  const DriverScope scope(&context);
  create_handle(stream->handle);
  stream->timeline = &Timeline::open(context, stream->handle, Timeline::Fencing::late);
  immortal<LastingStreams>().add(*stream);
  return stream;
}

Hold<StreamImpl> StreamImpl::create(ContextState& context, const StreamOptions& options) {
  auto stream = create(context, [&](CUstream& handle) {
    int last = 0;
    int first = 0;
    cu::CtxGetStreamPriorityRange(&last, &first);
    const int priority = options.priority.value_or(last);
    if (priority < first || priority > last) {
      throw std::invalid_argument(
          cat("priority ", priority, " is outside this device's range, ", first, " to ", last));
    }
    if (CUgreenCtx green = green_handle(context)) {
      if (!options.nonblocking) throw std::invalid_argument("a green context's streams must be nonblocking");
      return cu::GreenCtxStreamCreate(&handle, green, CU_STREAM_NON_BLOCKING, priority);
    }
    cu::StreamCreateWithPriority(&handle, options.nonblocking ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT,
                                 priority);
  });
  stream->nonblocking = options.nonblocking;
  // A late fence on the legacy stream would make this one wait for every other that blocks.
  if (!options.nonblocking) legacy_stream(context)->timeline->fence_promptly();
  return stream;
}

Hold<StreamImpl> StreamImpl::resolve(const Stream& stream) {
  auto& given = peek<StreamImpl>(stream);
  if (given.origin == Origin::alias && phase() != Phase::forked) {
    if (given.is_closed() || !given.original_->try_hold_alive()) given.throw_closed();
    return Hold<StreamImpl>::adopt(given.original_);
  }
  auto record = acquire_record(given);
  if (record->origin == Origin::token) return shared(record->handle);
  return record;
}

Hold<StreamImpl> StreamImpl::shared(CUstream handle) {
  if (handle == nullptr || handle == CU_STREAM_LEGACY) return legacy_stream(ContextState::require_current());
  ContextState* context = handle == CU_STREAM_PER_THREAD ? &ContextState::require_current() : nullptr;
  // Asking a capturing stream for its id would break the capture. What goes there is stamped on no timeline.
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cu::StreamIsCapturing(handle, &status);
  if (status != CU_STREAM_CAPTURE_STATUS_NONE)
    return foreign(Origin::bare, context != nullptr ? *context : context_of(handle), handle, kShared);
  // By id, since handles are recycled, and the per-thread stream's is the same on every thread.
  unsigned long long id = 0;
  cu::StreamGetId(handle, &id);
  auto& recent = immortal<RecentStreams>();
  RecentStreams::Entry& entry = recent.entries[id % recent.entries.size()];
  {
    const std::lock_guard lock(recent.lock);
    if (entry.stream && entry.id == id && entry.stream->handle == handle &&
        !entry.stream->home->known_lost()) {
      return entry.stream;
    }
  }
  auto stream = foreign(Origin::bare, context != nullptr ? *context : context_of(handle), handle, kShared);
  RecentStreams::Entry displaced{id, stream};
  const std::lock_guard lock(recent.lock);
  std::swap(entry, displaced);
  return stream;
}

Hold<StreamImpl> StreamImpl::permanent(CUstream handle) {
  auto stream = foreign(Origin::borrowed, context_of(handle), handle, kShared);
  immortal<LastingStreams>().add(*stream);
  return stream;
}

Hold<StreamImpl> StreamImpl::find(CUstream handle) {
  require_cuda_usable();
  {
    auto& lasting = immortal<LastingStreams>();
    const std::lock_guard lock(lasting.lock);
    for (auto [entry, last] = lasting.records.equal_range(handle); entry != last; ++entry) {
      StreamImpl* stream = entry->second;
      if (!stream->home->known_lost() && stream->try_hold_alive()) return Hold<StreamImpl>::adopt(stream);
    }
  }
  return shared(handle);
}

void StreamImpl::forget_shared(ContextState& context) {
  if (Resource* legacy = context.legacy_stream.exchange(nullptr)) Access::drop(*legacy);
  auto& recent = immortal<RecentStreams>();
  for (RecentStreams::Entry& entry : recent.entries) {
    RecentStreams::Entry displaced;
    const std::lock_guard lock(recent.lock);
    if (entry.stream && entry.stream->home == &context) std::swap(entry, displaced);
  }
}

void StreamImpl::release() {
  immortal<LastingStreams>().remove(*this);
  std::exception_ptr failure;
  try {
    if (timeline != nullptr) timeline->close();
  } catch (...) {
    failure = std::current_exception();
  }
  if (origin == Origin::created && handle != nullptr) cu::StreamDestroy(handle);
  if (failure) std::rethrow_exception(failure);
}

void StreamImpl::release_without_context() {
  immortal<LastingStreams>().remove(*this);
  if (timeline != nullptr) timeline->close();
}

Stream alias_of(StreamImpl& stream) { return to_handle<Stream>(make<StreamImpl>(stream)); }

}  // namespace detail

using namespace detail;

Stream Stream::legacy_default() {
  static const Stream& stream = *new Stream(token(CU_STREAM_LEGACY, kShared));
  return stream;
}

Stream Stream::per_thread_default() {
  static const Stream& stream = *new Stream(token(CU_STREAM_PER_THREAD, kShared));
  return stream;
}

Stream Stream::default_stream() {
  const char* setting = std::getenv("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM");
  return setting != nullptr && std::strtol(setting, nullptr, 10) != 0 ? per_thread_default()
                                                                      : legacy_default();
}

Stream Stream::from_handle(CUstream handle, Owner owner) {
  if (is_default(handle)) return token(handle, 0);
  auto stream = foreign(owner ? Origin::borrowed : Origin::bare, context_of(handle), handle, 0);
  if (owner) {
    stream->keep(*make<Foreign>("owner", std::move(owner)));
    // An owner cannot keep a stream of ours from being closed.
    if (auto own = immortal<LastingStreams>().created(handle)) stream->keep_hold(std::move(own));
    immortal<LastingStreams>().add(*stream);
  }
  return to_handle<Stream>(std::move(stream));
}

}  // namespace tenure
