#pragma once

#include <string>
#include <string_view>

namespace tenure::detail {

// Returns the PTX modules of a fatbin, one after the other. The result is empty for other code. It lacks a
// module that is damaged, or that is compressed for a library that the system does not have.
std::string ptx_in_fatbin(std::string_view code);

}  // namespace tenure::detail
