// Recognizes those streams of torch and CuPy whose lifetime we can know.
//
// A handle alone may be gone after the call that gave it. That costs an event for each operation, and hides
// what a consumer queues after it has taken an array.
#pragma once

#include "bindings/base/errors.hpp"
#include "tenure/stream.hpp"

namespace tenure::python {

// Returns a Stream that lasts for good if the object is a torch.cuda.Stream that torch never destroys, and
// null otherwise.
const Stream* lasting_torch_stream(nb::handle object);

// If `handle` is torch's or CuPy's current stream on `device`, returns a Stream that keeps the handle valid.
// An export that names the handle uses that Stream for as long as it lives. Otherwise the result is empty.
Stream wrap_consumer_stream(CUstream handle, int device);

}  // namespace tenure::python
