#pragma once

#include "bindings/base/convert.hpp"
#include "tenure/buffer.hpp"

namespace tenure::python {

inline constexpr auto kCopyOptionsName = nb::detail::const_name("tenure.utils.CopyOptions");
using CopyOptionsLike = Raw<kCopyOptionsName>;

// Queues one copy, which is a plain copy if `options` is None.
void copy(const Buffer& source, const Buffer& destination, const Stream& stream, CopyOptionsLike options);

}  // namespace tenure::python
