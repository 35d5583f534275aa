// Note [Proxy streams]
// Torch's allocator can wait for our work by itself, if it is told a stream. But it records an event there
// whenever it comes to free the memory, when our stream may be destroyed, or capturing. So it is told a
// proxy: a stream that lasts for good, never captures, and carries nothing but waits for one stream of ours.
#pragma once

#include "stream/stream.hpp"

namespace tenure::detail {

// Returns the proxy of a resolved stream. Proxies are reused as timelines are, which bounds their number.
StreamImpl& proxy_of(StreamImpl& stream);

}  // namespace tenure::detail
