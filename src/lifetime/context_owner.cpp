#include "lifetime/context_owner.hpp"

#include <unordered_map>

#include "driver/context_state.hpp"
#include "lifetime/access.hpp"

namespace tenure::detail {
namespace {

struct Owners {
  std::mutex mutex;
  std::unordered_map<const ContextState*, Resource*> by_context;
};

// Most programs create no context, and their threads then share no lock here.
constinit std::atomic<bool> g_any_owner{false};

}  // namespace

void set_owning_resource(const ContextState& context, Resource& owner) {
  auto& owners = immortal<Owners>();
  const std::lock_guard lock(owners.mutex);
  owners.by_context[&context] = &owner;
  Access::pin(owner);
  g_any_owner.store(true);
}

Resource* owning_resource(const ContextState& context) {
  if (!g_any_owner.load() || phase() == Phase::forked) return nullptr;
  auto& owners = immortal<Owners>();
  const std::lock_guard lock(owners.mutex);
  const auto found = owners.by_context.find(&context);
  return found != owners.by_context.end() ? found->second : nullptr;
}

Hold<Resource> hold_owning_resource(const ContextState& context) {
  Resource* owner = owning_resource(context);
  auto hold = Hold<Resource>::if_alive(owner);
  if (owner != nullptr && !hold) context.throw_lost();
  return hold;
}

}  // namespace tenure::detail
