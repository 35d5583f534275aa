// The streams of torch and CuPy, as far as we can know how long they last.
//
// A handle alone may be gone after the call that gave it. That costs an event for each operation, and hides
// what a consumer queues after it has taken an array.
#pragma once

#include "bindings/base/errors.hpp"
#include "tenure/stream.hpp"

namespace tenure::python {

// For a torch.cuda.Stream that torch never destroys, a Stream that lasts as long. Otherwise null.
const Stream* lasting_torch_stream(nb::handle object);

// If `handle` is torch's or CuPy's current stream on `device`, a Stream that keeps it valid, and which
// named_stream() finds while it lives. Otherwise an empty one.
Stream wrap_consumer_stream(CUstream handle, int device);

}  // namespace tenure::python
