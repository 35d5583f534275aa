// The names that reports give to symbols, as the source has them. A symbol that is not mangled stays as it
// is.
#pragma once

#include <string>

namespace sim::ptx {

// Without the function that it is declared in.
std::string variable_name(const std::string& symbol);
// With its namespaces and template arguments, and without its parameters.
std::string kernel_name(const std::string& symbol);

}  // namespace sim::ptx
