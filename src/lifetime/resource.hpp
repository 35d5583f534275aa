// Note [Lifetime]
// A resource is alive while it has an open handle or a hold. Handles are the user's, and close() ends them
// all. Holds are ours: a child's on its parent, a graph's on an argument, a call's on what it works with.
// Pending work takes neither. It stamps the resource with a place on a timeline, and the stamps are read when
// the resource dies: it is released at once, or parked until they have passed (retirement.hpp). The record
// outlasts all that for as long as a closed handle or a snapshot points to it.
//
// Note [Locks]
// Outermost first: the interpreter's lock, an object's own mutex (but see Note [Graphs]), a timeline's
// submission mutex, its state mutex, the reaper's mutex, spin locks. A mutex that is held across a driver
// call is waited for only while GilRelease. Letting go of a Hold or a Handle can run a release, and so user
// code: do it under no lock.
//
// Note [Restamping]
// Loops use the same resources on the same stream, and a lock for each would be most of a launch's cost. So a
// resource that a timeline has stamped twice in a row is biased towards it. A submission that has that
// timeline's mutex, with its flag raised, then moves the stamp on without the resource's lock, unless it sees
// that locked or the resource closed. Whoever takes the lock waits for the flag to fall. Each side announces
// itself before it looks at the other, so at least one of them gives way.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>
#include <string>
#include <utility>

#include "base/small_vector.hpp"
#include "base/spin_lock.hpp"

namespace tenure::detail {

class Cache;
class ContextState;
class Timeline;
template <class T>
class Hold;

// The last work on one timeline that uses a resource.
struct Use {
  Timeline* timeline;
  std::uint64_t count : 63;
  std::uint64_t open_ended : 1;  // Covers, too, whatever is queued on that stream until the resource dies.
};
using Uses = SmallVector<Use, 2>;

// Which cached resources can stand in for each other.
struct CacheKey {
  const void* source = nullptr;
  std::size_t size = 0;
  bool operator==(const CacheKey&) const = default;
};

class Resource {
 public:
  enum Trait : std::uint16_t {
    kCallsDriver = 1,      // release() runs in a DriverScope, and not at all once the context is lost.
    kStallsDevice = 2,     // release() waits for the whole device, so it is put off until that costs nothing.
    kRunsUserCode = 4,     // release() runs with the interpreter's lock, and never inside an allocation.
    kView = 8,             // Part of the first resource that it keeps, which inherits its stamps.
    kUnlisted = 16,        // Holds nothing of its own worth reporting.
    kPermanent = 32,       // Shared by the whole process: close() does nothing.
    kNoticesAbandon = 64,  // Wants abandoned() called.
    kHostReaches = 128,   // Its next user may be the host, which no stream orders: its work has to end first.
    kStampsLate = 256,    // A view whose whole needs its stamps only when it dies.
    kSynchronizes = 512,  // The stream of an open-ended use has to fall idle, and the driver to see it so.
    kRecycles = 1024,     // Is never stamped and is in no table, so that a drop may try recycle().
  };

  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;

  // These four are read by any thread at any time, so they depend only on what the constructor set.
  virtual const char* kind() const noexcept = 0;
  virtual std::string name() const { return {}; }
  virtual std::size_t bytes() const noexcept { return 0; }
  // What a report says of a hold that is no resource's.
  virtual const char* outside_holder() const noexcept { return "another library, or a call in progress"; }

  ContextState* context() const noexcept { return context_; }
  bool has(Trait trait) const noexcept { return (traits_ & trait) != 0; }
  bool is_closed() const noexcept { return (state_.load() & kClosed) != 0; }
  bool has_open_handle() const noexcept { return open(state_.load()); }
  bool is_alive() const noexcept { return alive(state_.load()); }
  [[noreturn]] void throw_closed() const;

  // Holds `parent`, which the caller must be holding, until this resource has been released. Returns the
  // slot.
  std::size_t keep(Resource& parent);
  // The same in exchange for a hold. An empty one makes an empty slot.
  std::size_t keep_hold(Hold<Resource> parent);
  // Puts another resource, or none, in a slot. Returns what was there, to be dropped outside any lock.
  [[nodiscard]] Hold<Resource> replace(std::size_t slot, Resource* parent) noexcept;

  // Notes that work up to `count` on `timeline` uses this resource. The caller holds the resource.
  void stamp(Use use);
  // The same for a caller that has only a handle. False if it is closed, or its context lost. Racing with
  // close(), either this returns false or the close sees the stamp.
  [[nodiscard]] bool stamp_if_open(Use use);
  Uses uses() const;

  // Only a caller with a hold may add one; one with a handle must try, which fails once closed.
  void add_hold() noexcept { touched(state_.fetch_add(kHold)); }
  [[nodiscard]] bool try_hold() noexcept;
  // The same for a record that a table or a snapshot points to: it fails once the resource has died.
  [[nodiscard]] bool try_hold_alive() noexcept;
  void drop_hold() noexcept;

 protected:
  explicit Resource(ContextState* context, unsigned traits);
  virtual ~Resource();

  // What is in a slot. Nothing may be replacing it: so, for the methods below, or under a lock of the
  // subclass's.
  Resource* kept(std::size_t slot) const noexcept { return kept_[slot]; }
  std::span<Resource* const> kept() const noexcept { return {kept_.data(), kept_.size()}; }

  // Gives the resource back. Runs once, with its parents still alive, also if construction was left
  // unfinished.
  virtual void release() {}
  // Runs in place of release() once the context is lost, and the driver's objects with it.
  virtual void release_without_context() {}
  // Releases it without calling the driver, if that is possible, in place of release(). Not tried by close().
  virtual bool release_quickly() noexcept { return false; }
  // The stream on which release() queues its work, which must not be capturing then. That stream's work need
  // not be waited for, unless the release is user code, which we cannot trust to keep the order.
  virtual Timeline* release_timeline() const noexcept { return nullptr; }
  // Where it may wait for reuse after a drop, instead of being released.
  virtual Cache* cache() noexcept;
  virtual CacheKey cache_key() const noexcept { return {}; }
  // It is about to be offered to that cache, which may refuse.
  virtual void entering_cache() noexcept {}
  // Takes a record that has just been dropped, for Access::revive(), and returns true. It counts as released,
  // so it may keep nothing.
  virtual bool recycle() noexcept { return false; }
  // The last handle is gone or closed. Holds may remain.
  virtual void abandoned() noexcept {}

 private:
  friend struct Access;
  friend class Cache;
  friend class Snapshot;
  friend class Reaper;
  friend class Retirement;
  friend class Timeline;
  friend void retire(Resource& resource) noexcept;

  // One word, so that exactly one operation sees the resource die.
  static constexpr std::uint64_t kHold = 1;
  static constexpr std::uint64_t kHandle = std::uint64_t{1} << 31;
  static constexpr std::uint64_t kClosed = std::uint64_t{1} << 62;
  // No new hold or handle since a snapshot.
  static constexpr std::uint64_t kUntouched = std::uint64_t{1} << 63;
  static std::uint32_t holds(std::uint64_t state) noexcept { return state % kHandle; }
  static std::uint32_t handles(std::uint64_t state) noexcept { return state % kClosed / kHandle; }
  static bool open(std::uint64_t state) noexcept { return handles(state) > 0 && (state & kClosed) == 0; }
  static bool alive(std::uint64_t state) noexcept { return holds(state) > 0 || open(state); }

  enum class Stage : std::uint8_t { held, cached, released };

  void touched(std::uint64_t state) noexcept {
    if ((state & kUntouched) != 0) [[unlikely]]
      state_.fetch_and(~kUntouched);
  }
  // The way to lock for uses_.
  std::unique_lock<SpinLock> lock_uses() const noexcept;
  bool passes_stamps_on() const noexcept { return has(kView) && !has(kStampsLate); }
  void add_use(Use use);
  void merge_use(Use use);
  void add_handle() noexcept;
  // Turns the caller's hold into the first handle. False, and nothing done, if others have a hold or a
  // handle.
  bool become_handle() noexcept;
  void drop_handle() noexcept;
  void subtract_handle() noexcept;
  // Ends the handles, and returns a hold in their place. Empty if they were ended already.
  Hold<Resource> mark_closed() noexcept;
  // True if that was the last thing that kept it alive.
  bool subtract_hold() noexcept { return !alive(state_.fetch_sub(kHold) - kHold); }
  void pin() noexcept { pins_.fetch_add(1, std::memory_order_relaxed); }
  void unpin() noexcept;

  std::atomic<std::uint64_t> state_{kHold};
  // Of the record: one until released, one for all closed handles, one for each snapshot or table.
  std::atomic<std::uint32_t> pins_{1};
  const std::uint16_t traits_;
  std::atomic<Stage> stage_{Stage::held};
  mutable SpinLock lock_;  // Guards uses_ and kept_.
  Uses uses_;
  SmallVector<Resource*, 2> kept_;
  ContextState* const context_;
  std::atomic<std::uint32_t> bias_{0};  // The number of uses_[0]'s timeline, if that may restamp it.
  std::uint32_t era_ = 0;     // Once dead: how many drains had begun when it, or what held it, was dropped.
  Resource* next_ = nullptr;  // Once dead: the next in whichever list has it.
  Resource* previous_registered_ = nullptr;
  Resource* next_registered_ = nullptr;
  std::atomic<const char*> origin_{nullptr};
};

// Keeps a resource from being released, closed or not.
template <class T>
class Hold {
 public:
  Hold() = default;
  // From a resource that the caller is holding.
  explicit Hold(T& resource) noexcept : resource_(&resource) { resource.add_hold(); }
  Hold(const Hold& other) noexcept : resource_(other.resource_) {
    if (resource_ != nullptr) resource_->add_hold();
  }
  Hold(Hold&& other) noexcept : resource_(other.leak()) {}
  template <class Derived>
  Hold(Hold<Derived>&& other) noexcept : resource_(other.leak()) {}
  Hold& operator=(Hold other) noexcept {
    std::swap(resource_, other.resource_);
    return *this;
  }
  ~Hold() {
    if (resource_ != nullptr) resource_->drop_hold();
  }

  // Takes over a hold that has been counted already.
  static Hold adopt(T* resource) noexcept {
    Hold hold;
    hold.resource_ = resource;
    return hold;
  }
  T* leak() noexcept { return std::exchange(resource_, nullptr); }

  T* get() const noexcept { return resource_; }
  T& operator*() const noexcept { return *resource_; }
  T* operator->() const noexcept { return resource_; }
  explicit operator bool() const noexcept { return resource_ != nullptr; }

 private:
  T* resource_ = nullptr;
};

void register_resource(Resource& resource) noexcept;

// The one way to create a resource. Create it first and the driver's object second, so that no failure leaks.
template <class T, class... Args>
Hold<T> make(Args&&... args) {
  auto hold = Hold<T>::adopt(new T(std::forward<Args>(args)...));
  register_resource(*hold);
  return hold;
}

}  // namespace tenure::detail
