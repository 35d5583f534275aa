#pragma once

#include <string>

namespace tenure::detail {

// Returns a declaration such as "scale(float*, int)", or an empty string if the symbol is not mangled.
std::string demangle(const std::string& symbol);

}  // namespace tenure::detail
