// Converts a number by value to the type of a parameter or of an array's elements.
#pragma once

#include <string>

#include "code/kernel.hpp"
#include "tenure/argument.hpp"

namespace tenure::detail {

// The converted value lies at the start.
union Value {
  std::uint64_t integer;
  float singles[2];
  double doubles[2];
};

enum class Fit : std::uint8_t { ok, wrong_kind, out_of_range };

inline bool takes_address(const KernelImpl::Parameter& parameter) noexcept {
  return parameter.size == 8 && parameter.kind != ParameterKind::floating &&
         parameter.kind != ParameterKind::complex;
}

// An argument of Kind::bytes is only checked, and has to be copied from where it is.
Fit convert(const Argument& argument, const KernelImpl::Parameter& parameter, Value& value);
// As convert(), which lets an integer have either sign, but holds it to the range of its type if that is
// known.
Fit convert_exactly(const Argument& argument, const KernelImpl::Parameter& parameter, Value& value);
// Such as "the integer 3".
std::string describe(const Argument& argument);
// Throws for a `fit` that is not ok. `takes` says what the argument was given for.
[[noreturn]] void throw_unfit(Fit fit, const std::string& takes, const Argument& argument);

}  // namespace tenure::detail
