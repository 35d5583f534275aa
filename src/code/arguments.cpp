#include "code/arguments.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/text.hpp"

namespace tenure::detail {
namespace {

static_assert(std::endian::native == std::endian::little,
              "a narrow integer is read from the start of a wide one");

using Kind = Argument::Kind;
using Parameter = KernelImpl::Parameter;

union Value {
  std::uint64_t integer;
  float singles[2];
  double doubles[2];
};

enum class Fit { ok, wrong_kind, out_of_range };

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

Fit from_integer(const Argument& argument, const Parameter& parameter, Value& value) {
  const auto as_signed = static_cast<std::int64_t>(argument.integer);
  const bool negative = argument.kind == Kind::signed_integer && as_signed < 0;
  if (parameter.kind == ParameterKind::floating) {
    return as_floating(negative ? static_cast<double>(as_signed) : static_cast<double>(argument.integer),
                       parameter.size, value);
  }
  if (parameter.kind == ParameterKind::aggregate && argument.size != parameter.size) return Fit::wrong_kind;
  return as_integer(argument.integer, negative, parameter, value);
}

Fit from_floating(const Argument& argument, const Parameter& parameter, Value& value) {
  const double number = argument.real;
  switch (parameter.kind) {
    case ParameterKind::floating: return as_floating(number, parameter.size, value);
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
  if (argument.size != 2 || parameter.size != 2) return as_floating(number, parameter.size, value);
  value.integer = argument.half_bits;
  return Fit::ok;
}

Fit convert(const Argument& argument, const Parameter& parameter, Value& value) {
  switch (argument.kind) {
    case Kind::address:
      value.integer = argument.integer;
      return parameter.size == 8 && parameter.kind != ParameterKind::floating ? Fit::ok : Fit::wrong_kind;
    case Kind::signed_integer:
    case Kind::unsigned_integer: return from_integer(argument, parameter, value);
    case Kind::floating: return from_floating(argument, parameter, value);
    case Kind::complex: {
      if (parameter.kind != ParameterKind::aggregate && parameter.kind != ParameterKind::unknown)
        return Fit::wrong_kind;
      const Fit real = as_floating(argument.real, parameter.size / 2, value, 0);
      return real != Fit::ok ? real : as_floating(argument.imaginary, parameter.size / 2, value, 1);
    }
    case Kind::bytes: return argument.size == parameter.size ? Fit::ok : Fit::wrong_kind;
  }
  return Fit::wrong_kind;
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

std::string describe(const KernelImpl& kernel, const Parameter& parameter) {
  return describe_parameter(kernel, &parameter - kernel.parameters.data());
}

[[noreturn, gnu::cold, gnu::noinline]] void throw_closed_argument(const KernelImpl& kernel,
                                                                  const Parameter& parameter,
                                                                  const Resource& argument) {
  throw ClosedError(
      cat(describe(kernel, parameter), ", but was given a ", argument.kind(), " that has been closed"));
}

// Pointers, and numbers of the parameter's own kind. What does not fit is left for convert() to judge.
bool convert_common(const Argument& argument, const Parameter& parameter, std::uint64_t& bits) {
  bits = argument.integer;
  if (argument.kind == Kind::address) return parameter.size == 8 && parameter.kind != ParameterKind::floating;
  if (argument.kind != Kind::floating) {
    return argument.kind <= Kind::unsigned_integer && parameter.kind == ParameterKind::integer &&
           (parameter.size == 8 || (parameter.size == 4 && bits >> 32 == 0));
  }
  if (parameter.kind != ParameterKind::floating) return false;
  if (parameter.size != sizeof(float)) return parameter.size == sizeof(double);
  bits = std::bit_cast<std::uint32_t>(static_cast<float>(argument.real));
  return std::abs(argument.real) <= std::numeric_limits<float>::max();
}

[[gnu::noinline]] void store_any(const KernelImpl& kernel, const Parameter& parameter,
                                 const Argument& argument, std::byte* place) {
  Value value{};
  if (const Fit fit = convert(argument, parameter, value); fit != Fit::ok) [[unlikely]] {
    const std::string message = cat(describe(kernel, parameter), ", but was given ", describe(argument));
    if (fit == Fit::out_of_range) throw std::overflow_error(message + ", which does not fit");
    throw ArgumentError(message);
  }
  std::memcpy(place, argument.kind == Kind::bytes ? argument.data : &value, parameter.size);
}

}  // namespace

std::string describe_parameter(const KernelImpl& kernel, std::size_t index) {
  const Parameter& parameter = kernel.parameters[index];
  const std::string takes = cat("argument ", index + 1, " of kernel '", kernel.name(), "' takes ");
  switch (parameter.kind) {
    case ParameterKind::integer:
      return takes + (parameter.size == 8 ? "a pointer or a 64-bit integer"
                                          : cat("an integer of ", 8 * parameter.size, " bits"));
    case ParameterKind::pointer: return takes + "a pointer";
    case ParameterKind::floating: return takes + (parameter.size == 4 ? "a float" : "a double");
    case ParameterKind::aggregate:
      return takes + (parameter.size == 2 ? "a half-precision number of its own type, or a struct of 2 bytes"
                                          : cat("a struct of ", parameter.size, " bytes"));
    case ParameterKind::unknown: break;
  }
  return cat(takes, "a value of ", parameter.size, " bytes");
}

[[gnu::noinline]] void throw_wrong_count(const KernelImpl& kernel, std::size_t given) {
  const std::size_t count = kernel.parameters.size();
  throw ArgumentError(cat("kernel '", kernel.name(), "' takes ", count,
                          count == 1 ? " argument" : " arguments", ", but was given ", given));
}

[[gnu::hot]] PackedArguments::PackedArguments(KernelImpl& kernel, std::span<const Argument> arguments) {
  if (arguments.size() != kernel.parameters.size()) [[unlikely]]
    throw_wrong_count(kernel, arguments.size());
  if (kernel.is_closed()) [[unlikely]]
    kernel.throw_closed();
  // A narrow value is stored as a wide one, and the next overwrites the excess.
  std::byte* const bytes = bytes_.resize_for_overwrite(kernel.parameter_bytes + sizeof(std::uint64_t));
  void** pointer = pointers_.resize_for_overwrite(arguments.size());
  Resource** operand = operands_.resize_for_overwrite(arguments.size() + 1);
  *operand++ = &kernel;
  const Parameter* parameter = kernel.parameters.data();
  for (const Argument& argument : arguments) {
    std::byte* const place = bytes + parameter->offset;
    if (std::uint64_t bits = 0; convert_common(argument, *parameter, bits)) [[likely]] {
      std::memcpy(place, &bits, sizeof(bits));
    } else {
      store_any(kernel, *parameter, argument, place);
    }
    *pointer++ = place;
    if (Resource* resource = argument.resource) {
      if (resource->is_closed()) [[unlikely]]
        throw_closed_argument(kernel, *parameter, *resource);
      *operand++ = resource;
    }
    ++parameter;
  }
  operands_.truncate(operand);
  find_addressed_buffers(kernel, arguments, addressed_);
  for (Resource* buffer : addressed_.held()) operands_.push_back(buffer);
}

}  // namespace tenure::detail
