// Recognizes those streams of torch and CuPy whose lifetime we can know.
//
// A handle alone may be gone after the call that gave it. That costs an event for each operation, and hides
// what a consumer queues after it has taken an array.
#pragma once

#include "bindings/base/errors.hpp"
#include "tenure/stream.hpp"
#include "tenure/strided_view.hpp"

namespace tenure::python {

// Returns a Stream that lasts for good if the object is a torch.cuda.Stream that torch never destroys, and
// null otherwise.
const Stream* lasting_torch_stream(nb::handle object);
// True if torch never destroys that stream, which is its current one on `device`.
bool is_torchs_own_stream(CUstream handle, int device);

// If `handle` is torch's or CuPy's current stream on `device`, returns a Stream that keeps the handle valid.
// An export that names the handle uses that Stream for as long as it lives. Otherwise the result is empty.
Stream wrap_consumer_stream(CUstream handle, int device);

// Prepares a view of pinned memory for an export, after which torch or CuPy may copy from it on a stream that
// they never name. It adds torch's streams and CuPy's current one to those that the memory outlasts.
void prepare_for_host_copies(StridedView& view);

}  // namespace tenure::python
