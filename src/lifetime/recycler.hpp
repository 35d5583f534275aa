#pragma once

#include <array>
#include <atomic>

#include "lifetime/resource.hpp"

namespace tenure::detail {

// Keeps a few records of one kind, whole, from their drop to their next use, without any atomic instruction:
// each has a slot reserved, and a slot has one possible writer at a time. That is the record's while it is
// out, and otherwise whoever has the mutex that goes with the recycler. It must outlast its records.
class Recycler {
 public:
  class Slot {
   public:
    // The record that is out comes back, or never will.
    void put(Resource& resource) noexcept {
      resource_ = &resource;
      state_.store(State::filled, std::memory_order_release);
    }
    void vacate() noexcept { state_.store(State::vacant, std::memory_order_release); }

   private:
    friend class Recycler;
    enum class State : std::uint8_t { vacant, out, filled };

    bool is(State state) const noexcept { return state_.load(std::memory_order_acquire) == state; }
    void lend() noexcept { state_.store(State::out, std::memory_order_relaxed); }

    std::atomic<State> state_{State::vacant};
    Resource* resource_ = nullptr;
  };

  // A record of that context, or any for null, which keeps its slot. Null if there is none. Needs the mutex.
  Resource* take(const ContextState* context) noexcept {
    for (Slot& slot : slots_) {
      if (!slot.is(Slot::State::filled) || (context != nullptr && slot.resource_->context() != context))
        continue;
      slot.lend();
      return slot.resource_;
    }
    return nullptr;
  }
  // A slot for a new record. Null if there is none. Needs the mutex.
  Slot* reserve() noexcept {
    for (Slot& slot : slots_) {
      if (!slot.is(Slot::State::vacant)) continue;
      slot.lend();
      return &slot;
    }
    return nullptr;
  }

 private:
  std::array<Slot, 8> slots_;
};

}  // namespace tenure::detail
