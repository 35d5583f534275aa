#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace tenure::detail {

// For each function's symbol, whether each of its parameters is a pointer.
using PointerParameters = std::unordered_map<std::string, std::vector<bool>>;

// Reads the DWARF sections of PTX that was compiled for debugging, whose instructions do not tell a pointer
// from an integer. It leaves out whatever it cannot follow.
PointerParameters pointers_in_debug_info(std::string_view ptx);

}  // namespace tenure::detail
