// The C++ types of a kernel's parameters, from a mangled name or as a user declares them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "code/signature.hpp"
#include "tenure/data_type.hpp"

namespace tenure::detail {

// DLPack's 8-bit floats that CUDA has too.
inline constexpr DataType kFloat8E4M3{DataType::Code{10}, 8};
inline constexpr DataType kFloat8E5M2{DataType::Code{12}, 8};
inline constexpr DataType kFloat8E8M0{DataType::Code{14}, 8};

struct ParameterType {
  std::string text;                             // As it was written.
  ParameterKind kind = ParameterKind::unknown;  // It is unknown for a type of the user's own.
  // The type of a value, or of what a pointer points to. It has no bits if it is not known, and for a pointer
  // that takes any array.
  DataType element{.bits = 0};
  bool is_writable = false;  // Whether it is a pointer to what is not const.

  // Zero if it is not known.
  std::size_t size() const noexcept { return kind == ParameterKind::pointer ? 8 : element.size(); }
};

// Reads a list such as "float* x, const __half*, int". Throws std::invalid_argument if it is not one.
std::vector<ParameterType> parse_signature(std::string_view signature);
// Returns nothing for a symbol that is not a mangled function's name.
std::optional<std::vector<ParameterType>> types_in_symbol(const std::string& symbol);

// A type to which no number converts counts as an aggregate.
ParameterKind kind_of(DataType type) noexcept;
// Whether an array of `given` elements is what a pointer to `wanted` is for.
bool is_array_for(DataType wanted, DataType given) noexcept;
// Such as "float32".
std::string describe(DataType type);

}  // namespace tenure::detail
