#include <unordered_map>

#include "driver/fault.hpp"
#include "lifetime/held_work.hpp"
#include "lifetime/idle_watch.hpp"
#include "lifetime/reaper.hpp"
#include "lifetime/snapshot.hpp"
#include "lifetime/user_object.hpp"
#include "tenure/lifetime.hpp"

namespace tenure {
namespace {

using namespace detail;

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

std::vector<ResourceInfo> drain() {
  if (!may_release()) return {};
  require_cuda_usable();
  Reaper& reaper = Reaper::get();
  issue_all_held_work();
  if (HeldWork* held = HeldWork::get()) held->forget_graphs();
  reaper.drain();
  destroy_spare_events();
  warn_of_unraised_fault();
  return reaper.is_idle() && !UserObjectHold::any_exists() ? std::vector<ResourceInfo>{}
                                                           : out_of_reach(report());
}

}  // namespace tenure
