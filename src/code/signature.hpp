#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace tenure::detail {

enum class ParameterKind : std::uint8_t {
  unknown,
  integer,  // Of either sign, which PTX does not tell. It may be a pointer that does not show.
  pointer,
  floating,
  aggregate,  // A struct, which includes half and complex numbers.
};

// The kinds of a kernel's parameters, as far as the PTX tells. Empty if it has no such kernel.
std::vector<ParameterKind> parameter_kinds(std::string_view ptx, std::string_view kernel);

}  // namespace tenure::detail
