#include "code/arguments.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <mutex>
#include <unordered_set>

#include "base/text.hpp"
#include "base/warning.hpp"
#include "code/numbers.hpp"

namespace tenure::detail {
namespace {

using Kind = Argument::Kind;
using Parameter = KernelImpl::Parameter;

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
  if (argument.kind == Kind::address) return takes_address(parameter);
  if (argument.kind != Kind::floating) {
    return argument.kind <= Kind::unsigned_integer &&
           (parameter.kind == ParameterKind::integer || parameter.kind == ParameterKind::pointer) &&
           (parameter.size == 8 ? bits >> 63 == 0 : parameter.size == 4 && bits >> 31 == 0);
  }
  if (parameter.kind != ParameterKind::floating) return false;
  if (parameter.size != sizeof(float)) return parameter.size == sizeof(double);
  bits = std::bit_cast<std::uint32_t>(static_cast<float>(argument.real));
  return std::abs(argument.real) <= std::numeric_limits<float>::max();
}

[[gnu::noinline]] void store_any(const KernelImpl& kernel, const Parameter& parameter,
                                 const Argument& argument, std::byte* place) {
  // Without a declared signature, an integer of a half's or an fp8's own size stands for its bits. That is
  // the only way to pass one where the type is not known, and so it must mean the same where it is.
  Parameter target = parameter;
  if (!kernel.is_declared && argument.kind <= Kind::unsigned_integer && argument.size == parameter.size &&
      parameter.kind == ParameterKind::floating && parameter.size < sizeof(float)) {
    target.kind = ParameterKind::aggregate;
  }
  Value value{};
  const Fit fit =
      kernel.is_declared ? convert_exactly(argument, target, value) : convert(argument, target, value);
  if (fit != Fit::ok) [[unlikely]]
    throw_unfit(fit, describe(kernel, parameter), argument);
  std::memcpy(place, argument.kind == Kind::bytes ? argument.data : &value, parameter.size);
}

// Each call of get_kernel() makes another record for the same kernel, so the messages are remembered too.
void warn_once(const std::string& message) {
  struct Warnings {
    std::mutex mutex;
    std::unordered_set<std::string> given;
  };
  auto& warnings = immortal<Warnings>();
  std::unique_lock lock(warnings.mutex);
  const bool is_new = warnings.given.insert(message).second;
  lock.unlock();
  if (is_new) warn(message);
}

[[gnu::noinline]] void check_array(KernelImpl& kernel, const Parameter& parameter, const Argument& array) {
  if (parameter.kind != ParameterKind::pointer) return;
  const bool wrong_type = parameter.element.bits != 0 && !is_array_for(parameter.element, array.element_type);
  if (!wrong_type && !(array.is_readonly && parameter.is_writable)) return;
  const std::uint64_t bit = std::uint64_t{1} << (&parameter - kernel.parameters.data()) % 64;
  if (!kernel.is_declared && (kernel.warned.fetch_or(bit) & bit) != 0) return;
  const std::string message =
      cat(describe(kernel, parameter), ", but was given ",
          wrong_type ? "an array of " + detail::describe(array.element_type) : "a read-only array");
  if (!kernel.is_declared)
    return warn_once(message +
                     ". If that is meant, declare a void* or a const pointer in get_kernel()'s signature");
  if (wrong_type) throw ArgumentError(message);
  throw std::invalid_argument(message + ". Declare a pointer to const if the kernel only reads it");
}

}  // namespace

std::string describe_parameter(const KernelImpl& kernel, std::size_t index) {
  const Parameter& parameter = kernel.parameters[index];
  const std::string takes = cat("argument ", index + 1, " of kernel '", kernel.name(), "' takes ");
  const bool is_typed =
      kernel.types.size() == kernel.parameters.size() && kernel.types[index].kind == parameter.kind;
  if (is_typed && parameter.kind != ParameterKind::unknown) {
    const std::string& text = kernel.types[index].text;
    if (parameter.kind == ParameterKind::pointer) return cat(takes, "a pointer (", text, ")");
    if (parameter.kind == ParameterKind::integer && kernel.is_declared)
      return cat(takes, "an integer (", text, ")");
    if (parameter.kind == ParameterKind::complex) return cat(takes, "a complex number (", text, ")");
    if (parameter.kind == ParameterKind::floating && parameter.size < sizeof(float))
      return cat(takes, "a number (", text, ")");
  }
  switch (parameter.kind) {
    case ParameterKind::integer:
      return takes + (parameter.size == 8 && !is_typed ? "a pointer or a 64-bit integer"
                                                       : cat("an integer of ", 8 * parameter.size, " bits"));
    case ParameterKind::pointer: return takes + "a pointer";
    case ParameterKind::floating:
      if (parameter.size < sizeof(float)) {
        if (parameter.element.bits == 0) break;
        return cat(takes, "a number (", detail::describe(parameter.element), ")");
      }
      return takes + (parameter.size == 4 ? "a float" : "a double");
    case ParameterKind::aggregate:
      return takes + (parameter.size == 2 ? "a half-precision number of its own type (or any number, once a "
                                            "signature declares that type), or a struct of 2 bytes"
                                          : cat("a struct of ", parameter.size, " bytes"));
    case ParameterKind::complex:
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
    if (argument.element_type.bits != 0 &&
        (argument.element_type != parameter->element || argument.is_readonly) && !kernel.types.empty()) {
      check_array(kernel, *parameter, argument);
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
