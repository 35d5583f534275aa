#include "memory/drain.hpp"

#include <unordered_map>

#include "driver/fault.hpp"
#include "lifetime/reaper.hpp"
#include "lifetime/snapshot.hpp"
#include "lifetime/user_object.hpp"
#include "memory/cache.hpp"
#include "memory/idle_watch.hpp"
#include "memory/pool_trim.hpp"
#include "tenure/lifetime.hpp"

namespace tenure {
namespace {

using namespace detail;

// How long a drain waits for a stream that has a free queued. That stream's work need not use the memory, and
// may be waiting for the draining thread.
constexpr auto kQueuedFreeLimit = std::chrono::seconds(1);

void destroy_spare_events() {
  for (ContextState* context : ContextState::all())
    run_cleanup("releasing a spare event", context, [&] { context->destroy_spare_events(); });
}

// What is parked or in the driver's hands, and what those hold in turn that the user has let go of.
std::vector<ResourceInfo> out_of_reach(std::vector<ResourceInfo> all) {
  std::unordered_map<std::uintptr_t, std::vector<ResourceInfo*>> held_by;
  std::vector<ResourceInfo*> found;
  for (ResourceInfo& info : all) {
    if (info.state == ResourceInfo::State::parked || info.kind == UserObjectHold::kKind)
      found.push_back(&info);
    if (info.handles > 0) continue;
    for (const std::uintptr_t holder : info.holders) held_by[holder].push_back(&info);
  }
  std::vector<ResourceInfo> result;
  while (!found.empty()) {
    ResourceInfo& info = *found.back();
    found.pop_back();
    if (info.id == 0) continue;
    const auto& held = held_by[info.id];
    found.insert(found.end(), held.begin(), held.end());
    result.push_back(info);
    info.id = 0;
  }
  return result;
}

}  // namespace

void detail::release_dropped() {
  Reaper::get().drain([] {
    Cache::evict_reusable();
    if (Cache::stalling().empty()) return;
    // The driver would wait for the same work, but deaf to Ctrl-C, and blocking every other thread's
    // launches.
    Timeline::wait_for_all(Clock::duration::max());
    Cache::stalling().evict();
    // Their parents may have gone to a cache in turn.
    Cache::evict_reusable();
  });
}

std::vector<ResourceInfo> drain() {
  if (!may_release()) return {};
  require_cuda_usable();
  Reaper& reaper = Reaper::get();
  release_dropped();
  if (may_release()) trim_pools(kQueuedFreeLimit);
  destroy_spare_events();
  warn_of_unraised_fault();
  return reaper.is_idle() && !UserObjectHold::any_exists() ? std::vector<ResourceInfo>{}
                                                           : out_of_reach(report());
}

}  // namespace tenure
