// A context that we have created is owned by a resource, which everything that is made in the context holds.
#pragma once

#include "lifetime/resource.hpp"

namespace tenure::detail {

// Call it before anything is made in the context. The owner's record is kept for good.
void set_owning_resource(const ContextState& context, Resource& owner);
// Null for a context that is not of our making. The resource may have died.
Resource* owning_resource(const ContextState& context);
// Empty for a context that is not of our making. Throws if its owner has died.
Hold<Resource> hold_owning_resource(const ContextState& context);

}  // namespace tenure::detail
