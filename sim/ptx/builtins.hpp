// The external functions that the engine provides: printf, assertions, the heap and conditionals.
#pragma once

#include "ptx/program.hpp"

namespace sim::ptx {

// Null where there is none of that name and with those parameters.
Builtin find_builtin(const Function& declared);

}  // namespace sim::ptx
