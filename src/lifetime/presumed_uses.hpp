// Gives dying resources their presumed uses. See Note [Presumed uses] in timeline_presumed.cpp.
#pragma once

#include "lifetime/resource.hpp"

namespace tenure::detail {

// Counts a live resource that will get presumed uses at its death.
void expect_presumed_uses() noexcept;
// Stamps such a resource, which has just died, with what is on every busy stream that others can reach.
// `freed_on` is the timeline in whose order it is freed, or null.
void add_presumed_uses(Resource& resource, const Timeline* freed_on, bool is_host_memory) noexcept;
// Keeps a stream that has just died, and so its timeline, for the work that others have queued there. The
// stream itself is not asked again, since its owner may destroy it from now on.
void presume_last_use(Resource& stream, Timeline& timeline) noexcept;

}  // namespace tenure::detail
