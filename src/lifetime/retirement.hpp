// What becomes of a dead resource. Drops, close(), the reaper and the caches all come through here.
#pragma once

#include <exception>
#include <optional>

#include "lifetime/resource.hpp"
#include "lifetime/timeline.hpp"

namespace tenure::detail {

// One run over dead resources, and over the parents that die with them. Each is parked if its work is
// pending, else cached if it can be, else released. The run loops instead of recursing, so a chain of any
// length is safe.
class Retirement {
 public:
  // When a release that waits for the whole device may be made.
  enum class Stall : std::uint8_t { never, if_idle, always };
  struct Options {
    Timeline::Effort effort = Timeline::Effort::fence;
    Stall stall = Stall::never;
    bool reuse = true;      // Whether blocks may go to a cache.
    bool wait = false;      // Whether to wait for pending work instead of parking.
    bool raise = false;     // Whether the first failure is thrown instead of reported as a warning.
    bool user_code = true;  // If not, a release that would run user code goes to the background thread.
  };

  // For a resource that has just died of a drop. Never blocks and never throws.
  static void retire(Resource& resource) noexcept;
  // For a resource that the user has just closed. `last` is the hold that took the place of the handles.
  static void close(Hold<Resource> last, bool wait);
  // For what has left a cache. The list is linked through Resource::next_.
  static void evict(Resource* list, bool may_stall) noexcept;
  // For what the reaper has kept. The list is linked through Resource::next_.
  static void resume(Resource* list, Options options) noexcept;

 private:
  Retirement(Resource* list, Options options) noexcept : options_(options), todo_(list) {}
  static void note_death(Resource& resource) noexcept;

  void run() noexcept;
  void process(Resource& resource) noexcept;
  // Each of these three returns true if the resource has gone where its name says, and is no longer ours.
  bool park_if_pending(Resource& resource) noexcept;
  bool set_user_code_aside(Resource& resource) noexcept;
  bool try_cache(Resource& resource) noexcept;
  // Returns the work to try again after, if the resource's stream cannot take the release now.
  std::optional<Use> try_release(Resource& resource) noexcept;
  // Lets go of the parents and of the record.
  void finish(Resource& resource) noexcept;

  // These two return the work to park the resource behind, or nothing if the use is over.
  std::optional<Use> await_work(Use use, Timeline* order) noexcept;
  std::optional<Use> await_idle(Resource& resource, Use use) noexcept;
  bool may_stall() noexcept;
  // Waits for the work if the options say so. Returns true if it has then ended.
  bool wait_if_asked(Use use) noexcept;
  // Takes the exception with which a signal's handler has ended a wait.
  void stop_waiting() noexcept;
  // Keeps the exception that is being handled for close() to throw, or makes a warning of it.
  void report_failure(const Resource& resource) noexcept;

  Options options_;
  Resource* todo_;
  Resource* user_code_ = nullptr;  // Set aside, so that the interpreter's lock is taken once for all of them.
  bool attached_ = false;          // Whether the run is working through user_code_, with that lock.
  std::exception_ptr error_;
};

}  // namespace tenure::detail
