#include "lifetime/resource.hpp"

#include <algorithm>
#include <mutex>

#include "base/text.hpp"
#include "driver/context_state.hpp"
#include "lifetime/cache.hpp"
#include "lifetime/exit.hpp"
#include "lifetime/registry.hpp"
#include "lifetime/retirement.hpp"
#include "lifetime/timeline.hpp"

namespace tenure::detail {

Resource::Resource(ContextState* context, unsigned traits) : traits_(traits), context_(context) {
  if (has(kCallsDriver)) guard_exit();
  Resource* keeper = context != nullptr && !has(kPermanent) ? context->keeper.load() : nullptr;
  if (keeper == nullptr) return;
  if (!keeper->try_hold_alive()) context->throw_lost();
  kept_.push_back(keeper);
}

// Only a constructor that threw leaves anything kept.
Resource::~Resource() {
  for (Resource* parent : kept_) {
    if (parent != nullptr) parent->drop_hold();
  }
}

[[gnu::noinline]] void Resource::throw_closed() const {
  if (!is_closed() && context_ != nullptr && context_->known_lost()) context_->throw_lost();
  const std::string label = name();
  throw ClosedError(cat("this ", kind(), label.empty() ? "" : " (" + label + ")", " has been closed"));
}

std::size_t Resource::keep(Resource& parent) {
  const std::lock_guard lock(lock_);
  kept_.push_back(&parent);
  parent.add_hold();
  return kept_.size() - 1;
}

std::size_t Resource::keep_hold(Hold<Resource> parent) {
  const std::lock_guard lock(lock_);
  kept_.push_back(parent.get());
  parent.leak();
  return kept_.size() - 1;
}

Hold<Resource> Resource::replace(std::size_t slot, Resource* parent) noexcept {
  if (parent != nullptr) parent->add_hold();
  touched(state_.load());
  const std::lock_guard lock(lock_);
  return Hold<Resource>::adopt(std::exchange(kept_[slot], parent));
}

std::unique_lock<SpinLock> Resource::lock_uses() const noexcept {
  std::unique_lock lock(lock_);
  if (bias_.load(std::memory_order_relaxed) != 0)
    spin_while([&] { return uses_[0].timeline->is_restamping(); });
  return lock;
}

inline void Resource::add_use(Use use) {
  // Mostly it is used again where it was used last.
  if (!uses_.empty() && uses_[0].timeline == use.timeline && !uses_[0].open_ended &&
      use.count >= uses_[0].count) [[likely]] {
    uses_[0] = use;
    bias_.store(use.open_ended || passes_stamps_on() ? 0 : use.timeline->number(), std::memory_order_release);
    return;
  }
  bias_.store(0, std::memory_order_relaxed);
  merge_use(use);
}

[[gnu::noinline]] void Resource::merge_use(Use use) {
  for (Use& known : uses_) {
    if (known.timeline != use.timeline) continue;
    if (use.count > known.count) {
      if (known.open_ended && known.timeline->has_ended(known)) [[unlikely]]
        known.open_ended = false;
      known.count = use.count;
    }
    known.open_ended |= use.open_ended;
    std::swap(known, uses_[0]);
    return;
  }
  if (uses_.full()) {
    uses_.truncate(
        std::remove_if(uses_.begin(), uses_.end(), [](Use old) { return old.timeline->has_ended(old); }));
  }
  uses_.push_back(use);
}

[[gnu::hot]] void Resource::stamp(Use use) {
  const auto lock = lock_uses();
  add_use(use);
}

[[gnu::hot, gnu::noinline]] bool Resource::stamp_if_open(Use use) {
  const auto lock = lock_uses();
  if (is_closed() || (context_ != nullptr && context_->known_lost())) [[unlikely]]
    return false;
  add_use(use);
  // At once, and not only when the view dies: an export of the whole must follow this work.
  if (passes_stamps_on()) kept_[0]->stamp(use);
  return true;
}

Uses Resource::uses() const {
  const auto lock = lock_uses();
  return uses_;
}

bool Resource::try_hold() noexcept {
  std::uint64_t state = state_.load();
  do {
    if ((state & kClosed) != 0) return false;
  } while (!state_.compare_exchange_weak(state, (state + kHold) & ~kUntouched));
  return true;
}

bool Resource::try_hold_alive() noexcept {
  std::uint64_t state = state_.load();
  do {
    if (!alive(state)) return false;
  } while (!state_.compare_exchange_weak(state, (state + kHold) & ~kUntouched));
  return true;
}

void Resource::drop_hold() noexcept {
  if (subtract_hold()) retire(*this);
}

void Resource::add_handle() noexcept {
  const std::uint64_t before = state_.fetch_add(kHandle);
  if (handles(before) == 0 && (before & kClosed) != 0) pin();
  touched(before);
}

bool Resource::become_handle() noexcept {
  std::uint64_t alone = kHold;
  return state_.compare_exchange_strong(alone, kHandle);
}

[[gnu::hot]] void Resource::drop_handle() noexcept {
  // With the only handle, nobody else can reach it, since no table points to what recycles.
  if (has(kRecycles) && (state_.load() & ~kUntouched) == kHandle && may_release()) {
    state_.store(0, std::memory_order_relaxed);
    stage_.store(Stage::released, std::memory_order_relaxed);
    if (recycle()) return;
    stage_.store(Stage::held, std::memory_order_relaxed);
    return retire(*this);
  }
  subtract_handle();
}

[[gnu::noinline]] void Resource::subtract_handle() noexcept {
  std::uint64_t before = state_.load();
  std::uint64_t after = 0;
  bool notify = false;
  do {
    notify = has(kNoticesAbandon) && open(before) && handles(before) == 1;
    after = before - kHandle + (notify ? kHold : 0);
  } while (!state_.compare_exchange_weak(before, after));

  if (notify) {
    if (may_release()) abandoned();
    drop_hold();
  } else if ((after & kClosed) != 0) {
    if (handles(after) == 0) unpin();
  } else if (!alive(after)) {
    retire(*this);
  }
}

Hold<Resource> Resource::mark_closed() noexcept {
  pin();  // For the handles, which are about to stop keeping it alive.
  std::uint64_t state = state_.load();
  do {
    if (open(state)) continue;
    unpin();
    return {};
  } while (!state_.compare_exchange_weak(state, ((state + kHold) | kClosed) & ~kUntouched));
  return Hold<Resource>::adopt(this);
}

void Resource::unpin() noexcept {
  // Only a record that is pinned already gets another pin, so the last one needs no exchange.
  if (pins_.load(std::memory_order_acquire) == 1 || pins_.fetch_sub(1, std::memory_order_acq_rel) == 1)
    delete this;
}

Cache* Resource::cache() noexcept { return has(kStallsDevice) ? &Cache::stalling() : nullptr; }

}  // namespace tenure::detail
