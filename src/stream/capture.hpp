// Work that is captured does not run, so it leaves no stamps. What it uses goes to whoever owns the graph.
#pragma once

#include <span>

#include "driver/api.hpp"
#include "lifetime/resource.hpp"

namespace tenure::detail {

// The side of one capture that takes what the captured operations use. It is part of a resource: a builder's
// capture, or a user object in another library's graph.
class Capture {
 public:
  // The capture that `stream` is in, and a hold on the resource that it is part of. For another library's
  // capture, both are made on first use.
  static Capture& of(CUstream stream, Hold<Resource>& hold);

  // An operation has just been captured, and the caller has a hold on each of its `resources`. This takes
  // over the holds that the graph needs, and sets those pointers to null. `stream` is null if the operation
  // made no node. It runs under the stream's submission mutex.
  virtual void keep_for_graph(CUstream stream, std::span<Resource*> resources) = 0;

 protected:
  explicit Capture(Resource& self) noexcept : self_(self) {}
  ~Capture() = default;

  // From here to unregister_id(), of() finds this capture. Unregister in release() at the latest.
  void register_id(cuuint64_t capture_id);
  void unregister_id() noexcept;
  cuuint64_t id() const noexcept { return id_; }

 private:
  Resource& self_;
  cuuint64_t id_ = 0;
};

[[noreturn]] void throw_capture_invalidated(const char* call);

}  // namespace tenure::detail
