#include "driver/context_state.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <unordered_map>

#include "base/text.hpp"
#include "driver/fault.hpp"
#include "driver/library.hpp"
#include "platform/machine.hpp"

namespace tenure::detail {
namespace {

constexpr std::size_t kMaxSpareEvents = 1024;
constexpr auto kTrustedTime = std::chrono::milliseconds(1);  // The coarse clock rounds that up to its tick.

struct Contexts {
  std::mutex mutex;  // Held across driver calls, so taken only without the interpreter's lock.
  // By both, since handles are recycled, and a green context need not have an id of its own.
  std::map<std::pair<unsigned long long, CUcontext>, ContextState*> by_id;
  std::unordered_map<int, ContextState*> primaries;
};

constinit thread_local ContextState* t_last = nullptr;
constinit std::atomic<int> g_last_named_device{0};

// Makes a context current, and tries twice to undo that: the caller's context matters more than the error.
class Switch {
 public:
  explicit Switch(CUcontext context) {
    cu::CtxGetCurrent(&previous_);
    cu::CtxSetCurrent(context);
  }
  Switch(const Switch&) = delete;
  Switch& operator=(const Switch&) = delete;
  ~Switch() { back_to(previous_); }

  static void back_to(CUcontext context) noexcept {
    if (cu::CtxSetCurrent.attempt(context) != CUDA_SUCCESS) (void)cu::CtxSetCurrent.attempt(context);
  }

 private:
  CUcontext previous_ = nullptr;
};

// The current context, if it is a primary one that has been reset. Its handle stays valid.
CUcontext current_if_reset() {
  if (t_last == nullptr || t_last->recently_alive()) return nullptr;
  CUcontext current = nullptr;
  cu::CtxGetCurrent(&current);
  unsigned long long id = 0;
  if (current == nullptr || cu::CtxGetId.attempt(current, &id) != CUDA_ERROR_CONTEXT_IS_DESTROYED)
    return nullptr;
  const GilRelease gil_release;
  auto& contexts = immortal<Contexts>();
  const std::lock_guard lock(contexts.mutex);
  const auto is_current = [&](const auto& entry) {
    return entry.second != nullptr && entry.second->handle() == current;
  };
  return std::ranges::any_of(contexts.primaries, is_current) ? current : nullptr;
}

}  // namespace

ContextState::ContextState(CUcontext handle, unsigned long long id) : handle_(handle), id_(id) {
  const Switch current(handle);
  cu::CtxGetDevice(&device_);
  unsigned flags = 0;
  cu::CtxGetFlags(&flags);
  has_blocking_sync_ = (flags & CU_CTX_SCHED_MASK) == CU_CTX_SCHED_BLOCKING_SYNC;
  cu::StreamCreateWithPriority(&cleanup_stream_, CU_STREAM_NON_BLOCKING, 0);
  spare_events_.reserve(kMaxSpareEvents);
}

ContextState& ContextState::of(CUcontext handle) {
  unsigned long long id = 0;
  cu::CtxGetId(handle, &id);
  if (t_last != nullptr && t_last->id_ == id && t_last->handle_ == handle && !t_last->known_lost())
    return *t_last;

  const GilRelease gil_release;
  auto& contexts = immortal<Contexts>();
  const std::lock_guard lock(contexts.mutex);
  ContextState*& state = contexts.by_id[{id, handle}];
  if (state == nullptr || state->known_lost()) {
    // A handle stands for one context at a time, so whichever had it before is gone, and its fault with it.
    for (const auto& [earlier_id, earlier] : contexts.by_id) {
      if (earlier == nullptr || earlier->handle_ != handle) continue;
      earlier->mark_lost();
      forget_fault();
    }
    state = new ContextState(handle, id);
  }
  return *(t_last = state);
}

ContextState& ContextState::primary(int device) {
  require_cuda_usable();
  const GilRelease gil_release;
  auto& contexts = immortal<Contexts>();
  std::unique_lock lock(contexts.mutex);
  ContextState* state = contexts.primaries[device];
  lock.unlock();
  if (state != nullptr && state->alive()) return *state;
  if (state != nullptr) forget_fault();

  CUcontext handle = nullptr;
  cu::DevicePrimaryCtxRetain(&handle, device);
  state = &of(handle);
  lock.lock();
  return *(contexts.primaries[device] = state);
}

ContextState* ContextState::current() {
  CUcontext handle = nullptr;
  cu::CtxGetCurrent(&handle);
  return handle != nullptr ? &of(handle) : nullptr;
}

ContextState& ContextState::require_current() {
  if (ContextState* state = current()) return *state;
  throw_cuda_error(CUDA_ERROR_INVALID_CONTEXT, "cuCtxGetCurrent",
                   "this thread has no current context; call set_current() on a Device first");
}

ContextState& ContextState::on_device(int device) {
  CUcontext handle = nullptr;
  cu::CtxGetCurrent(&handle);
  unsigned long long id = 0;
  if (handle != nullptr && cu::CtxGetId.attempt(handle, &id) == CUDA_SUCCESS) {
    if (ContextState& state = of(handle); state.device_ == device) return state;
  }
  return primary(device);
}

ContextState& ContextState::any() { return on_device(default_device()); }

int ContextState::default_device() {
  CUcontext current = nullptr;
  cu::CtxGetCurrent(&current);
  int device = 0;
  if (current != nullptr && cu::CtxGetDevice.attempt(&device) == CUDA_SUCCESS) return device;
  const std::vector<ContextState*> contexts = all();
  device = g_last_named_device.load(std::memory_order_relaxed);
  return contexts.empty() || std::ranges::count(contexts, device, &ContextState::device) > 0
             ? device
             : contexts.front()->device();
}

void ContextState::note_named_device(int device) noexcept {
  g_last_named_device.store(device, std::memory_order_relaxed);
}

std::vector<ContextState*> ContextState::all() {
  const GilRelease gil_release;
  auto& contexts = immortal<Contexts>();
  const std::lock_guard lock(contexts.mutex);
  std::vector<ContextState*> states;
  for (const auto& [id, state] : contexts.by_id) {
    if (state != nullptr && !state->known_lost()) states.push_back(state);
  }
  return states;
}

bool ContextState::alive() {
  if (known_lost()) return false;
  unsigned long long id = id_;
  const CUresult code = cu::CtxGetId.attempt(handle_, &id);
  return judge(code, id);
}

[[gnu::hot]] bool ContextState::recently_alive() noexcept {
  if (known_lost()) return false;
  const std::chrono::nanoseconds now = coarse_time();
  return now < trusted_until_.load(std::memory_order_relaxed) || renew_trust(now);
}

[[gnu::cold, gnu::noinline]] bool ContextState::renew_trust(std::chrono::nanoseconds now) noexcept {
  if (is_paused()) return true;
  // Past the interceptors, whose counts must not depend on the time.
  static const auto get_id =
      reinterpret_cast<PFN_cuCtxGetId_v12000>(DriverLibrary::get().find("cuCtxGetId", 12000));
  unsigned long long id = id_;
  const CUresult code = get_id(handle_, &id);
  if (!judge(code, id)) return false;
  trusted_until_.store(now + kTrustedTime, std::memory_order_relaxed);
  return true;
}

bool ContextState::judge(CUresult code, unsigned long long id) noexcept {
  const bool gone = code == CUDA_SUCCESS
                        ? id != id_
                        : code == CUDA_ERROR_CONTEXT_IS_DESTROYED || code == CUDA_ERROR_INVALID_CONTEXT ||
                              code == CUDA_ERROR_DEINITIALIZED;
  if (gone) mark_lost();
  return !gone;
}

void ContextState::throw_lost() const {
  throw_cuda_error(
      CUDA_ERROR_CONTEXT_IS_DESTROYED, "cuCtxGetId",
      cat("this object's context on device ", device_,
          " was reset or destroyed; call set_current() on the Device and create the object again"));
}

bool ContextState::is_faulted_with(CUresult code) noexcept {
  if (!is_fault(code) || known_lost()) return false;
  try {
    const DriverScope scope(this);
    return is_fault(cu::StreamQuery.attempt(cleanup_stream_));
  } catch (const CudaError& error) {
    return is_fault(static_cast<CUresult>(error.code()));
  }
}

[[gnu::noinline]] bool ContextState::may_have_to_be_current(CUresult code) const {
  if (code != CUDA_ERROR_INVALID_CONTEXT && code != CUDA_ERROR_INVALID_HANDLE) return false;
  CUcontext current = nullptr;
  return cu::CtxGetCurrent.attempt(&current) == CUDA_SUCCESS && current != handle_;
}

CUgreenCtx ContextState::green_handle() {
  if (!alive()) throw_lost();
  CUgreenCtx green = nullptr;
  if (cu::StreamGetGreenCtx.available()) cu::StreamGetGreenCtx(cleanup_stream_, &green);
  return green;
}

void ContextState::free_idle_memory(CUdeviceptr address) { cu::MemFreeAsync(address, cleanup_stream_); }
void ContextState::finish_frees() { cu::StreamSynchronize(cleanup_stream_); }

CUdeviceptr ContextState::allocate_idle_memory(CUmemoryPool pool, std::size_t size) {
  CUdeviceptr address = 0;
  cu::MemAllocFromPoolAsync(&address, size, pool, cleanup_stream_);
  if (const CUresult code = cu::StreamSynchronize.attempt(cleanup_stream_); code != CUDA_SUCCESS) {
    (void)cu::MemFreeAsync.attempt(address, cleanup_stream_);
    cu::StreamSynchronize.check(code);
  }
  return address;
}

CUresult ContextState::unmap_idle(CUgraphicsResource resource) {
  return cu::GraphicsUnmapResources.attempt(1, &resource, cleanup_stream_);
}

void ContextState::probe() {
  CUevent event = take_event();
  cu::EventRecord(event, cleanup_stream_);
  return_event(event);
}

void ContextState::vacate() {
  destroy_spare_events();
  finish_frees();
  cu::StreamDestroy(cleanup_stream_);
}

CUevent ContextState::spare_event() noexcept {
  const std::lock_guard lock(events_lock_);
  if (spare_events_.empty()) return nullptr;
  CUevent event = spare_events_.back();
  spare_events_.pop_back();
  return event;
}

CUevent ContextState::take_event() {
  CUevent event = spare_event();
  if (event == nullptr) cu::EventCreate(&event, CU_EVENT_DISABLE_TIMING);
  return event;
}

bool ContextState::offer_event(CUevent event) noexcept {
  const std::lock_guard lock(events_lock_);
  if (spare_events_.size() == kMaxSpareEvents) return false;
  spare_events_.push_back(event);
  return true;
}

void ContextState::return_event(CUevent event) {
  if (!offer_event(event)) cu::EventDestroy(event);
}

void ContextState::destroy_spare_events() {
  // Bounded, since other threads may go on returning theirs.
  for (std::size_t left = kMaxSpareEvents; left > 0; --left) {
    CUevent event = spare_event();
    if (event == nullptr) return;
    cu::EventDestroy(event);
  }
}

void restore_capture_mode(CUstreamCaptureMode mode) noexcept {
  if (mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
      cu::ThreadExchangeStreamCaptureMode.attempt(&mode) != CUDA_SUCCESS)
    (void)cu::ThreadExchangeStreamCaptureMode.attempt(&mode);
}

DriverScope::DriverScope(ContextState* context) {
  if (context != nullptr) {
    if (!context->alive()) context->throw_lost();
    cu::CtxGetCurrent(&previous_);
    if (previous_ != context->handle()) {
      cu::CtxSetCurrent(context->handle());
      switched_ = true;
    }
  } else if (CleanupScope::is_open()) {
    // Pools, code and mapped memory outlast a reset. Releasing them needs no context, but the driver may
    // refuse any call under a dead one.
    previous_ = current_if_reset();
    switched_ = previous_ != nullptr;
    if (switched_) cu::CtxSetCurrent(nullptr);
  }
  if (const CUresult code = cu::ThreadExchangeStreamCaptureMode.attempt(&mode_); code != CUDA_SUCCESS) {
    mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
    restore();
    cu::ThreadExchangeStreamCaptureMode.check(code);
  }
}

void DriverScope::restore() noexcept {
  // A signal's handler may have locked the process during the scope.
  if (phase() == Phase::forked || (needs_gate_check() && is_paused_by_this_thread())) return;
  restore_capture_mode(mode_);
  if (switched_) Switch::back_to(previous_);
}

}  // namespace tenure::detail
