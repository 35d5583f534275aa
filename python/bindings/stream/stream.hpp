#pragma once

#include "bindings/base/convert.hpp"

namespace tenure::python {

inline constexpr auto kStreamOptionsName =
    nb::detail::const_name("tenure.StreamOptions | dict[str, typing.Any]");
using StreamOptionsLike = Raw<kStreamOptionsName>;

StreamOptions to_stream_options(StreamOptionsLike value);

}  // namespace tenure::python
