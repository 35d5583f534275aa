// Further owners for a buffer, in the cases that only a binding can recognize.
#pragma once

#include "base/function_ref.hpp"
#include "tenure/buffer.hpp"

namespace tenure::detail {

// Makes a buffer from Buffer::from_handle() keep one of our own objects, even after that has been closed.
// Throws if `owner` is closed already.
void keep_owner(const Buffer& buffer, const Handle& owner);

// A user's deallocate() is given the buffer's stream later, so a bare stream has to last until then. In that
// case, and only then, this calls `stream_owner` and makes the buffer keep the result.
void keep_stream_for_deallocate(const Buffer& buffer, const Stream& stream,
                                FunctionRef<Owner()> stream_owner);

}  // namespace tenure::detail
