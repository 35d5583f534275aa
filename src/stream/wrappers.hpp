// Handles to streams that exist already, beyond those that Stream::from_handle() gives.
#pragma once

#include "tenure/stream.hpp"

namespace tenure::detail {

// Wraps another library's stream that is given anew with each call, and only has to be valid during the call.
Stream wrap_for_call(CUstream handle);
// Wraps another library's stream that is never destroyed. The caller keeps the result for good.
Stream wrap_for_good(CUstream handle);

// Returns a handle to the same stream that has a closed state of its own.
Stream make_alias(const Stream& stream);
// Like make_alias(), but an alias of a default stream stays with the context that is current now.
Stream make_resolved_alias(const Stream& stream);
// Like make_resolved_alias(), for a legacy default stream. The alias shows the null handle.
Stream make_null_stream_alias(const Stream& stream);

}  // namespace tenure::detail
