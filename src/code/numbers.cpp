#include "code/numbers.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>

#include "base/text.hpp"

namespace tenure::detail {
namespace {

static_assert(std::endian::native == std::endian::little,
              "a narrow integer is read from the start of a wide one");

using Kind = Argument::Kind;
using Parameter = KernelImpl::Parameter;

// Either sign will do, since the parameter's is not known.
Fit as_integer(std::uint64_t bits, bool negative, const Parameter& parameter, Value& value) {
  if (parameter.size > 8 || (parameter.size & (parameter.size - 1)) != 0) return Fit::wrong_kind;
  value.integer = bits;
  if (negative && parameter.kind == ParameterKind::pointer) return Fit::out_of_range;
  if (parameter.size == 8) return Fit::ok;
  const unsigned width = 8 * parameter.size;
  return (negative ? ~bits >> (width - 1) : bits >> width) == 0 ? Fit::ok : Fit::out_of_range;
}

Fit as_floating(double number, std::size_t size, Value& value, int part = 0) {
  if (size == sizeof(double)) {
    value.doubles[part] = number;
    return Fit::ok;
  }
  if (size != sizeof(float)) return Fit::wrong_kind;
  value.singles[part] = static_cast<float>(number);
  return std::isinf(value.singles[part]) && !std::isinf(number) ? Fit::out_of_range : Fit::ok;
}

// A binary floating-point format of 8 or 16 bits.
struct NarrowFormat {
  int exponent_bits;
  int fraction_bits;
  bool has_infinity = true;  // If not, only the pattern of all ones is not a finite number.
};

std::optional<NarrowFormat> narrow_format_of(DataType type) {
  if (type == DataType{DataType::Code::floating, 16}) return NarrowFormat{5, 10};
  if (type == DataType{DataType::Code::bfloat, 16}) return NarrowFormat{8, 7};
  if (type == kFloat8E5M2) return NarrowFormat{5, 2};
  if (type == kFloat8E4M3) return NarrowFormat{4, 3, false};
  return std::nullopt;
}

// Rounds to the nearest value, and to the even one in a tie.
Fit as_narrow(double number, NarrowFormat format, Value& value) {
  const std::uint64_t sign_bit = std::uint64_t{1} << (format.exponent_bits + format.fraction_bits);
  const std::uint64_t not_a_number = sign_bit - 1;
  const std::uint64_t infinity = not_a_number >> format.fraction_bits << format.fraction_bits;
  value.integer = std::signbit(number) ? sign_bit : 0;
  if (number == 0) return Fit::ok;
  if (!std::isfinite(number)) {
    value.integer |= std::isnan(number) ? not_a_number : infinity;
    return std::isnan(number) || format.has_infinity ? Fit::ok : Fit::out_of_range;
  }
  const int least_exponent = 2 - (1 << (format.exponent_bits - 1));
  const int exponent = std::max(std::ilogb(number), least_exponent);
  // The significand's leading one, and a carry from rounding, each add one to the exponent's field.
  const auto significand = static_cast<std::uint64_t>(
      std::nearbyint(std::scalbn(std::abs(number), format.fraction_bits - exponent)));
  const std::uint64_t bits =
      (static_cast<std::uint64_t>(exponent - least_exponent) << format.fraction_bits) + significand;
  value.integer |= bits;
  return bits < (format.has_infinity ? infinity : not_a_number) ? Fit::ok : Fit::out_of_range;
}

// The parameter is a floating-point or a complex number. The imaginary part of `value` is zero already.
Fit as_real(double number, const Parameter& parameter, Value& value) {
  if (const auto format = narrow_format_of(parameter.element)) return as_narrow(number, *format, value);
  return as_floating(number, parameter.kind == ParameterKind::complex ? parameter.size / 2 : parameter.size,
                     value);
}

Fit from_integer(const Argument& argument, const Parameter& parameter, Value& value) {
  const auto as_signed = static_cast<std::int64_t>(argument.integer);
  const bool negative = argument.kind == Kind::signed_integer && as_signed < 0;
  if (parameter.kind == ParameterKind::floating || parameter.kind == ParameterKind::complex) {
    return as_real(negative ? static_cast<double>(as_signed) : static_cast<double>(argument.integer),
                   parameter, value);
  }
  if (parameter.kind == ParameterKind::aggregate && argument.size != parameter.size) return Fit::wrong_kind;
  return as_integer(argument.integer, negative, parameter, value);
}

Fit from_floating(const Argument& argument, const Parameter& parameter, Value& value) {
  const double number = argument.real;
  switch (parameter.kind) {
    case ParameterKind::floating:
    case ParameterKind::complex: return as_real(number, parameter, value);
    case ParameterKind::pointer: return Fit::wrong_kind;
    case ParameterKind::integer:
      if (std::trunc(number) != number) return Fit::wrong_kind;
      if (number < -0x1p63 || number >= 0x1p64) return Fit::out_of_range;
      return as_integer(number < 0 ? static_cast<std::int64_t>(number) : static_cast<std::uint64_t>(number),
                        number < 0, parameter, value);
    case ParameterKind::aggregate:
      if (argument.size != parameter.size) return Fit::wrong_kind;
      break;
    case ParameterKind::unknown: break;
  }
  if (parameter.size > 2 || argument.size != parameter.size)
    return as_floating(number, parameter.size, value);
  value.integer = argument.half_bits;
  return Fit::ok;
}

}  // namespace

Fit convert(const Argument& argument, const Parameter& parameter, Value& value) {
  value = {.doubles = {0, 0}};
  switch (argument.kind) {
    case Kind::address:
      value.integer = argument.integer;
      return takes_address(parameter) ? Fit::ok : Fit::wrong_kind;
    case Kind::signed_integer:
    case Kind::unsigned_integer: return from_integer(argument, parameter, value);
    case Kind::floating: return from_floating(argument, parameter, value);
    case Kind::complex: {
      if (parameter.kind != ParameterKind::complex && parameter.kind != ParameterKind::aggregate &&
          parameter.kind != ParameterKind::unknown)
        return Fit::wrong_kind;
      const Fit real = as_floating(argument.real, parameter.size / 2, value, 0);
      return real != Fit::ok ? real : as_floating(argument.imaginary, parameter.size / 2, value, 1);
    }
    case Kind::bytes: return argument.size == parameter.size ? Fit::ok : Fit::wrong_kind;
  }
  return Fit::wrong_kind;
}

Fit convert_exactly(const Argument& argument, const Parameter& parameter, Value& value) {
  const Fit fit = convert(argument, parameter, value);
  const DataType type = parameter.element;
  if (fit != Fit::ok || parameter.kind != ParameterKind::integer || type.bits == 0 ||
      argument.kind > Kind::floating)
    return fit;
  const std::uint64_t bits = value.integer;
  if (type.code == DataType::Code::boolean) return bits <= 1 ? Fit::ok : Fit::out_of_range;
  const bool was_negative = argument.kind == Kind::floating ? argument.real < 0
                                                            : argument.kind == Kind::signed_integer &&
                                                                  static_cast<std::int64_t>(bits) < 0;
  const bool is_negative = type.code == DataType::Code::signed_integer && (bits >> (type.bits - 1) & 1) != 0;
  return was_negative == is_negative ? Fit::ok : Fit::out_of_range;
}

std::string describe(const Argument& argument) {
  if (argument.resource != nullptr) return cat("a ", argument.resource->kind());
  switch (argument.kind) {
    case Kind::signed_integer: return cat("the integer ", static_cast<std::int64_t>(argument.integer));
    case Kind::unsigned_integer: return cat("the integer ", argument.integer);
    case Kind::floating: return cat("the float ", argument.real);
    case Kind::complex: return cat("the complex number (", argument.real, ", ", argument.imaginary, ")");
    case Kind::address: return "a pointer";
    case Kind::bytes: break;
  }
  return cat("a struct of ", argument.size, " bytes");
}

void throw_unfit(Fit fit, const std::string& takes, const Argument& argument) {
  const std::string message = cat(takes, ", but was given ", describe(argument));
  if (fit == Fit::out_of_range) throw std::overflow_error(message + ", which does not fit");
  throw ArgumentError(message);
}

}  // namespace tenure::detail
