#pragma once

#include "graph/builder_capture.hpp"

namespace tenure::detail {

// Whether the resource is memory that the capture's own table allocates, which its nodes must not hold: it
// has to be released for the graph to free it. If so, notes that the free must follow `node`, the latest on
// `stream`. Needs the table's mutex.
bool is_allocated_within(const BuilderCapture& capture, Resource& resource, CUstream stream,
                         CUgraphNode node);

}  // namespace tenure::detail
