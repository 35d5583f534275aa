#include "lifetime/user_object.hpp"

#include "lifetime/reaper.hpp"

namespace tenure::detail {
namespace {

constinit std::atomic<std::size_t> g_holds{0};

// The driver calls this on a thread of its own, or inside a call to it.
void on_destroyed(void* hold) { Reaper::drop_later(Hold<Resource>::adopt(static_cast<Resource*>(hold))); }

}  // namespace

UserObjectHold::UserObjectHold() : Resource(nullptr, Release::plain) { g_holds.fetch_add(1); }
void UserObjectHold::release() { g_holds.fetch_sub(1); }
bool UserObjectHold::any_exists() noexcept { return g_holds.load() > 0; }

CUuserObject UserObjectHold::attach_to(CUgraph graph) {
  CUuserObject object = nullptr;
  Hold<Resource> hold(*this);
  cu::UserObjectCreate(&object, hold.get(), &on_destroyed, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  hold.leak();
  const CUresult code = cu::GraphRetainUserObject.attempt(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
  if (code != CUDA_SUCCESS) (void)cu::UserObjectRelease.attempt(object, 1);
  cu::GraphRetainUserObject.check(code);
  return object;
}

CUuserObject attach_user_object(CUgraph graph, Resource& resource) {
  const auto hold = make<UserObjectHold>();
  hold->keep(resource);
  return hold->attach_to(graph);
}

}  // namespace tenure::detail
