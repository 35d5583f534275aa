// Note [Lifetime]
// A resource is alive while it has an open handle or a hold. Handles are the user's, and close() ends them
// all. Holds are ours: a child's on its parent, a graph's on an argument, a call's on what it works with.
// Pending work takes neither. It stamps the resource with its number on a timeline, and the stamps are read
// when the resource dies: it is released at once, or parked until that work has ended (retirement.hpp). The
// C++ object, which we call the record, outlasts all that while a closed handle or a table points to it.
//
// docs/design.md has the glossary, the order of the locks, and an example of a new resource.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <mutex>
#include <span>
#include <string>
#include <utility>

#include "base/small_vector.hpp"
#include "lifetime/hold.hpp"
#include "lifetime/use.hpp"

namespace tenure::detail {

class Block;
class ContextState;

// What a resource's release() does, which decides where and when it runs.
enum class Release : std::uint8_t {
  // It calls the driver. It runs in a DriverScope, and not at all once the resource's context is lost.
  driver,
  // It calls the driver, which waits for the whole device. It is put off until that costs nothing.
  stalling,
  // It needs neither the driver nor the interpreter, or there is nothing to release but the parents.
  plain,
  // It runs the user's code: with the interpreter's lock, in the resource's context if there is one, and
  // never
  // inside an allocation.
  user_code,
  // There is none: the resource is a part of its first parent, which gets all its stamps.
  view,
};

// How a resource appears to the user.
enum class Visibility : std::uint8_t {
  listed,     // report() has a row for it.
  unlisted,   // It has nothing of its own that is worth a row.
  permanent,  // It is unlisted and shared by the whole process, so close() does nothing.
};

// Where a resource is on its way to its release.
enum class LifeStage : std::uint8_t {
  held,  // It is alive, or has only just died.
  parked,
  cached,
  evicted,
  released,
};

// The memory that the driver has given to one resource, which the budgets and the statistics count.
struct Footprint {
  std::size_t bytes = 0;
  bool is_pooled = false;   // Whether it is a part of what some pool has reserved.
  bool is_parents = false;  // Whether it belongs to parents, and is counted here only while this is parked.
};

class Resource {
 public:
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;

  // How reports and errors describe the resource. Any thread may ask at any time, after the release too, so
  // the answers depend only on what the constructor set.
  virtual const char* kind() const noexcept = 0;
  virtual std::string name() const { return {}; }
  virtual std::size_t bytes() const noexcept { return 0; }
  // Empty until the resource calls Ledger::note_allocated(), and fixed from then on. Only a holder may ask,
  // or whoever has the resource once it is dead.
  virtual Footprint footprint() const noexcept { return {}; }
  // What a report says of a hold that belongs to no other resource.
  virtual const char* outside_holder() const noexcept { return "another library, or a call in progress"; }

  // Null for a resource that belongs to no context.
  ContextState* context() const noexcept { return context_; }
  Release release_policy() const noexcept { return release_.load(std::memory_order_relaxed); }
  Visibility visibility() const noexcept { return visibility_; }
  bool is_closed() const noexcept { return (state_.load() & kClosed) != 0; }
  bool has_open_handle() const noexcept { return open(state_.load()); }
  bool is_alive() const noexcept { return alive(state_.load()); }
  bool is_released() const noexcept { return stage_.load(std::memory_order_relaxed) == LifeStage::released; }
  std::uint32_t hold_count() const noexcept { return holds(state_.load()); }
  [[noreturn]] void throw_closed() const;

  // Holds `parent`, which the caller must be holding, until this resource has been released. Returns the
  // number of the slot that the parent is in.
  std::size_t keep(Resource& parent) { return keep_hold(Hold<Resource>(parent)); }
  // Keeps a parent in exchange for a hold on it. An empty hold makes an empty slot.
  std::size_t keep_hold(Hold<Resource> parent);
  // Keeps several parents in exchange for the caller's holds on them, and sets the pointers to null.
  void keep_holds(std::span<Resource*> parents);
  // Keeps several parents that the caller has only handles to. Throws if one is closed.
  void keep_if_open(std::span<Resource* const> parents);
  // Puts another parent, or none, in a slot. Returns what was there, to be dropped outside any lock.
  [[nodiscard]] Hold<Resource> replace(std::size_t slot, Resource* parent) noexcept;

  // Notes that some work uses this resource. The caller holds the resource.
  void stamp(Use use);
  // Stamps a resource that the caller has only a handle to. Returns false if it is closed, or its context
  // lost. In a race with close(), either this returns false or the close sees the stamp.
  [[nodiscard]] bool stamp_if_open(Use use);
  Uses uses() const;
  // Makes on_death() run at the resource's next death. The caller holds the resource.
  void request_on_death() noexcept { wants_on_death_.store(true, std::memory_order_relaxed); }

  // Also tells the ledger. Only whoever has the resource while it is dead, or has just revived it, calls
  // this.
  void set_stage(LifeStage stage) noexcept;

  // The counting behind Hold. Only a caller that has a hold may add another.
  void add_hold() noexcept { note_touched(state_.fetch_add(kHold)); }
  // For a caller that has a handle. Fails once the resource is closed.
  [[nodiscard]] bool try_hold() noexcept;
  // For a record that a table points to. Fails once the resource has died.
  [[nodiscard]] bool try_hold_alive() noexcept;
  void drop_hold() noexcept;

 protected:
  // A resource in a context that we have created holds that context too.
  explicit Resource(ContextState* context, Release release = Release::driver,
                    Visibility visibility = Visibility::listed);
  virtual ~Resource();

  // Gives the resource back. It runs once, after all work that uses the resource, and with the parents still
  // alive. It also runs if the driver's object was never made. What it throws reaches the user.
  virtual void release() {}

  // Few resources need what follows.

  // Runs in place of a release() that would call the driver, once the context and its objects are gone.
  virtual void release_without_context() {}
  // False on a thread that lacks something which release() needs. The reaper then keeps the resource for a
  // thread that has it. It runs under the reaper's mutex too.
  virtual bool can_release_here() const noexcept { return true; }
  // Runs first when the user closes the resource, for what cannot wait for the release. close() throws the
  // result.
  virtual std::exception_ptr on_close() noexcept { return nullptr; }
  // Runs when the user closes the resource, or drops its last handle while it still has holds. A resource
  // that is held by a cache of its own empties the cache here.
  virtual void on_last_handle() noexcept {}
  // Runs once for each request_on_death(), before the stamps are read, and under no lock. It may add stamps.
  virtual void on_death() noexcept {}
  // Not null for memory, which has rules of its own (block.hpp).
  virtual Block* as_block() noexcept { return nullptr; }
  // For a resource whose policy depends on whether the driver's object was made. Call it before the first
  // handle exists.
  void set_release_policy(Release release) noexcept { release_.store(release, std::memory_order_relaxed); }
  // The parents. The caller makes sure that no other thread is adding or replacing one.
  Resource* kept(std::size_t slot) const noexcept { return kept_[slot]; }
  std::span<Resource* const> kept() const noexcept { return {kept_.data(), kept_.size()}; }

 private:
  friend struct Access;
  friend class Cache;
  friend class IndirectUses;
  friend class ParkedHolders;
  friend class Reaper;
  friend class ResourceRegistry;
  friend class Retirement;
  friend class Snapshot;

  // state_ has the holds, the handles and two flags in one word, so that exactly one thread sees the death.
  static constexpr std::uint64_t kHold = 1;
  static constexpr std::uint64_t kHandle = std::uint64_t{1} << 31;
  static constexpr std::uint64_t kClosed = std::uint64_t{1} << 62;
  // A snapshot for Python's collector sets this flag, and any new hold or handle clears it.
  static constexpr std::uint64_t kUntouched = std::uint64_t{1} << 63;
  static std::uint32_t holds(std::uint64_t state) noexcept { return state % kHandle; }
  static std::uint32_t handles(std::uint64_t state) noexcept { return state % kClosed / kHandle; }
  static bool open(std::uint64_t state) noexcept { return handles(state) > 0 && (state & kClosed) == 0; }
  static bool alive(std::uint64_t state) noexcept { return holds(state) > 0 || open(state); }

  void note_touched(std::uint64_t state) noexcept {
    if ((state & kUntouched) != 0) [[unlikely]]
      state_.fetch_and(~kUntouched);
  }
  // Needs mutex_.
  void add_use(Use use);
  void add_handle() noexcept;
  // Turns the caller's hold into the first handle. Does nothing, and returns false, if others have either.
  bool try_become_handle() noexcept;
  void drop_handle() noexcept;
  // Ends the handles, and returns a hold in their place. The hold is empty if they were ended already.
  Hold<Resource> mark_closed() noexcept;
  // Returns true if the resource has died of it. The caller then has to retire it.
  bool subtract_hold() noexcept { return !alive(state_.fetch_sub(kHold) - kHold); }
  // A pin keeps the record, but not the resource.
  void pin() noexcept { pins_.fetch_add(1, std::memory_order_relaxed); }
  void unpin() noexcept;

  std::atomic<std::uint64_t> state_{kHold};
  ContextState* const context_;
  // One pin lasts until the release, one stands for all closed handles, and each snapshot or table has one.
  std::atomic<std::uint32_t> pins_{1};
  std::atomic<Release> release_;
  const Visibility visibility_;
  std::atomic<LifeStage> stage_{LifeStage::held};
  std::atomic<bool> wants_on_death_{false};
  mutable std::mutex mutex_;  // Guards uses_ and kept_.
  Uses uses_;                 // At most one for each timeline, the latest first.
  SmallVector<Resource*, 2> kept_;
  Resource* next_ = nullptr;  // Once dead: the next resource in whichever list has this one.
  Resource* previous_registered_ = nullptr;
  Resource* next_registered_ = nullptr;
  std::atomic<const char*> origin_{nullptr};  // The line that made it, while tracing is on.
  // Once dead: how many drains had begun when it, or the resource that held it, was dropped.
  std::uint32_t drain_epoch_ = 0;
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
