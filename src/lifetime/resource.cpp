#include "lifetime/resource.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "driver/context_state.hpp"
#include "lifetime/context_owner.hpp"
#include "lifetime/exit.hpp"
#include "lifetime/memory_hooks.hpp"
#include "lifetime/retirement.hpp"
#include "lifetime/timeline.hpp"

namespace tenure::detail {

Resource::Resource(ContextState* context, Release release, Visibility visibility)
    : context_(context), release_(release), visibility_(visibility) {
  if (context != nullptr || release == Release::driver || release == Release::stalling) guard_exit();
  // A view's first parent has to be the whole, which holds the context already.
  if (context == nullptr || release == Release::view || visibility == Visibility::permanent) return;
  if (Hold<Resource> owner = hold_owning_resource(*context)) kept_.push_back(owner.leak());
}

// A release empties kept_, so it has something here only if a subclass's constructor threw.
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

std::size_t Resource::keep_hold(Hold<Resource> parent) {
  const std::lock_guard lock(mutex_);
  kept_.push_back(parent.get());
  parent.leak();
  return kept_.size() - 1;
}

void Resource::keep_holds(std::span<Resource*> parents) {
  const std::lock_guard lock(mutex_);
  if (const std::size_t needed = kept_.size() + parents.size(); needed > kept_.capacity())
    kept_.reserve(std::max(needed, 2 * kept_.size()));
  for (Resource*& parent : parents) kept_.push_back(std::exchange(parent, nullptr));
}

void Resource::keep_if_open(std::span<Resource* const> parents) {
  const std::lock_guard lock(mutex_);
  kept_.reserve(kept_.size() + parents.size());
  for (Resource* parent : parents) {
    if (!parent->try_hold()) parent->throw_closed();
    kept_.push_back(parent);
  }
}

Hold<Resource> Resource::replace(std::size_t slot, Resource* parent) noexcept {
  if (parent != nullptr) parent->add_hold();
  note_touched(state_.load());
  const std::lock_guard lock(mutex_);
  return Hold<Resource>::adopt(std::exchange(kept_[slot], parent));
}

[[gnu::hot]] void Resource::add_use(Use use) {
  // The whole gets the stamp at once, so that an export of the whole follows this work too.
  if (release_policy() == Release::view) kept_[0]->stamp(use);
  for (Use& known : uses_) {
    if (known.timeline != use.timeline) continue;
    if (use.number <= known.number) use.number = known.number;
    // Once its work has ended, the timeline may serve another stream, which the old reach says nothing about.
    if (known.reach > use.reach && (use.number == known.number || !known.timeline->has_ended(known)))
      use.reach = known.reach;
    known = uses_[0];
    uses_[0] = use;
    return;
  }
  if (uses_.full()) {
    uses_.truncate(
        std::remove_if(uses_.begin(), uses_.end(), [](Use old) { return old.timeline->has_ended(old); }));
  }
  uses_.push_back(use);
}

void Resource::stamp(Use use) {
  const std::lock_guard lock(mutex_);
  add_use(use);
}

bool Resource::stamp_if_open(Use use) {
  const std::lock_guard lock(mutex_);
  if (is_closed() || (context_ != nullptr && context_->known_lost())) [[unlikely]]
    return false;
  add_use(use);
  return true;
}

Uses Resource::uses() const {
  const std::lock_guard lock(mutex_);
  return uses_;
}

void Resource::set_stage(LifeStage stage) noexcept {
  const LifeStage before = stage_.load(std::memory_order_relaxed);
  stage_.store(stage, std::memory_order_relaxed);
  if (stage != before) MemoryHooks::get().note_stage(*this, before, stage);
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
  if (subtract_hold()) Retirement::retire(*this);
}

void Resource::add_handle() noexcept {
  const std::uint64_t before = state_.fetch_add(kHandle);
  if (handles(before) == 0 && (before & kClosed) != 0) pin();
  note_touched(before);
}

bool Resource::try_become_handle() noexcept {
  std::uint64_t alone = kHold;
  return state_.compare_exchange_strong(alone, kHandle);
}

void Resource::drop_handle() noexcept {
  std::uint64_t before = state_.load();
  std::uint64_t after = 0;
  bool notify = false;
  do {
    // The last handle turns into a hold for the length of on_last_handle().
    notify = open(before) && handles(before) == 1 && holds(before) > 0;
    after = before - kHandle + (notify ? kHold : 0);
  } while (!state_.compare_exchange_weak(before, after));

  if (notify) {
    if (may_release()) on_last_handle();
    drop_hold();
  } else if ((after & kClosed) != 0) {
    if (handles(after) == 0) unpin();
  } else if (!alive(after)) {
    Retirement::retire(*this);
  }
}

Hold<Resource> Resource::mark_closed() noexcept {
  pin();  // This pin is for the handles, which are about to stop keeping the resource alive.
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

}  // namespace tenure::detail
