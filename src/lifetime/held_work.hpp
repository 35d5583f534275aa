#pragma once

#include <atomic>

namespace tenure::detail {

class Timeline;

// How this layer gets the driver to have work that a stream is holding back (stream/batch.hpp). Such work is
// numbered but not issued, so waiting alone would not end it.
class HeldWork {
 public:
  // Null until some stream has been asked to batch.
  static HeldWork* get() noexcept { return instance.load(std::memory_order_acquire); }

  // Issues one timeline's held work, unless another thread is submitting there.
  virtual void try_issue(Timeline& timeline) noexcept = 0;
  // Issues one timeline's held work, and any that another thread is holding just now. Call it under no lock.
  virtual void issue(Timeline& timeline) noexcept = 0;
  // Issues every stream's held work. Call it under no lock.
  virtual void issue_all() noexcept = 0;
  // Destroys the remembered graphs. Without `may_block`, it leaves those of a stream where another thread is
  // submitting.
  virtual void forget_graphs(bool may_block) noexcept = 0;
  // Issues all held work, within a bounded time, and lets no more be held. It is for the process's exit.
  virtual void stop() noexcept = 0;

 protected:
  ~HeldWork() = default;

  static std::atomic<HeldWork*> instance;
};

inline void issue_all_held_work() noexcept {
  if (HeldWork* held = HeldWork::get()) held->issue_all();
}

}  // namespace tenure::detail
