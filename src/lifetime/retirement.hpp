// What becomes of a dead resource. Drops, close(), the reaper and the caches all come through here.
#pragma once

#include <exception>

#include "lifetime/resource.hpp"
#include "lifetime/timeline.hpp"

namespace tenure::detail {

// For a resource that has just died. Never blocks and never throws.
void retire(Resource& resource) noexcept;

// One run over dead resources, and over the parents that die with them. It loops instead of recursing, so a
// chain of any length is safe.
class Retirement {
 public:
  enum class Stall : std::uint8_t { never, if_idle, always };
  struct Policy {
    Timeline::Effort effort = Timeline::Effort::fence;
    Stall stall = Stall::never;  // When a release that waits for the device may be made.
    bool reuse = true;           // Whether caches may take what they want.
    bool wait = false;           // Whether to wait for pending work instead of parking.
    bool raise = false;          // Whether the first failure is thrown instead of reported.
    bool user_code = true;       // If not, what would run user code goes to the background thread.
  };

  static void close(Hold<Resource> last, bool wait);
  // These two take a list that is linked through Resource::next_.
  static void evict(Resource* list, bool may_stall) noexcept;
  static void resume(Resource* list, Policy policy) noexcept;

 private:
  friend void retire(Resource& resource) noexcept;

  Retirement(Resource* list, Policy policy) noexcept : policy_(policy), todo_(list) {}
  static void date(Resource& resource) noexcept;

  void run() noexcept;
  void process(Resource& resource) noexcept;
  // These two are false if the resource has been parked instead.
  bool synchronized(Resource& resource) noexcept;
  bool outlived_its_work(Resource& resource, Timeline* order) noexcept;
  bool cached(Resource& resource) noexcept;
  bool may_stall() noexcept;
  // False if a capture is in the way.
  bool release(Resource& resource, Timeline* timeline) noexcept;
  void finish(Resource& resource) noexcept;
  bool wait_for(Use use) noexcept;
  // For a wait that a signal's handler has just thrown out of.
  void stop_waiting() noexcept;
  void fail(const Resource& resource) noexcept;

  Policy policy_;
  Resource* todo_;
  Resource* user_code_ = nullptr;  // Put aside, so that the interpreter's lock is taken once for all of them.
  bool attached_ = false;
  std::exception_ptr error_;
};

}  // namespace tenure::detail
