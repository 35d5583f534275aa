// Work that is captured does not run, so it leaves no stamps. What it uses goes to whoever owns the graph.
#pragma once

#include <span>
#include <string_view>

#include "base/light_mutex.hpp"
#include "driver/api.hpp"
#include "lifetime/resource.hpp"

namespace tenure::detail {

// The owner of one capture's holdings.
class Capture : public Resource {
 public:
  // The owner of the capture that `stream` is in. For another library's capture, that is made on first use.
  static Hold<Capture> of(CUstream stream);

  // An operation that uses `resources` has just been captured on `stream`. Runs under the stream's submission
  // mutex. It may take over the caller's hold on one, and leave null in its place.
  virtual void own(CUstream stream, std::span<Resource*> resources) = 0;
  // If the graph keeps just those resources already, a launch with them needs no holds. This may then return
  // a mutex that it has locked so that that stays true, under which own_again() takes the place of own().
  // Neither waits, nor involves the interpreter.
  virtual LightMutex* try_lock_if_owned(std::span<Resource* const> /*resources*/) noexcept { return nullptr; }
  virtual void own_again(CUstream /*stream*/) {}
  // The same as own() for a use by no particular node, which lasts as long as the graph.
  virtual void own_throughout(Resource& resource) { keep(resource); }

  // From here to sign_off(), of() finds this object, while it is alive. Sign off in release() at the latest.
  void sign_on(cuuint64_t capture_id);
  void sign_off() noexcept;

 protected:
  using Resource::Resource;

 private:
  cuuint64_t id_ = 0;
};

[[noreturn]] void throw_capture_invalidated(const DriverFunction& function);

// The kind of resource that holds what the driver decides the lifetime of.
inline constexpr std::string_view kLentKind = "foreign graph";
bool anything_is_lent() noexcept;

// Holds `resource` until the driver has destroyed `graph`, its clones and its executables. That cannot be
// waited for, and it slows the graph's launches, so it is only for graphs that others may own. The graph has
// the only reference to the object that is returned.
CUuserObject lend_to_graph(CUgraph graph, Resource& resource);

}  // namespace tenure::detail
