#include "code/address_arguments.hpp"

#include "base/text.hpp"
#include "base/warning.hpp"
#include "code/arguments.hpp"

namespace tenure::detail {
namespace {

[[gnu::cold, gnu::noinline]] void warn_of_dead_address(const KernelImpl& kernel, std::size_t index,
                                                       CUdeviceptr address) {
  warn(cat(describe_parameter(kernel, index), ", and was given ", hex(address),
           ", which points into a buffer that has been dropped or closed. Keep the buffer until the launch"));
}

}  // namespace

void find_addressed_buffers(const KernelImpl& kernel, std::span<const Argument> arguments,
                            AddressedBuffers& buffers) {
  using Kind = Argument::Kind;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const Argument& argument = arguments[index];
    const auto& parameter = kernel.parameters[index];
    if (argument.resource != nullptr || parameter.size < sizeof(CUdeviceptr)) continue;
    if (argument.kind == Kind::bytes) {
      buffers.add_words(argument.data, argument.size);
    } else if (argument.kind != Kind::floating && argument.kind != Kind::complex &&
               !buffers.add(argument.integer) && parameter.kind != ParameterKind::floating) {
      warn_of_dead_address(kernel, index, argument.integer);
    }
  }
}

}  // namespace tenure::detail
