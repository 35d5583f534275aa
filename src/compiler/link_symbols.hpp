// Finds the conflicts between the inputs of a link. nvJitLink 13 finds them too, but it only prints them and
// then reports success, or crashes if the thread has made a link with LTO before.
#pragma once

#include <span>

#include "compiler/nvjitlink.hpp"

namespace tenure::detail {

// Throws a LinkError for a symbol that two inputs define, or on whose size, memory space or prototype they
// disagree. It leaves LTO IR and libraries to nvJitLink, which logs their errors. Call it without the GIL.
void require_consistent_symbols(std::span<const LinkInput> inputs, const LinkerOptions& options);

}  // namespace tenure::detail
