#pragma once

namespace tenure::detail {

// Releases everything that was dropped before, and empties the caches.
void release_dropped();

}  // namespace tenure::detail
