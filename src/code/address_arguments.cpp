#include "code/address_arguments.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "base/warning.hpp"
#include "code/arguments.hpp"
#include "memory/buffer.hpp"

namespace tenure::detail {
namespace {

[[gnu::cold, gnu::noinline]] void warn_of_dead_address(const KernelImpl& kernel, std::size_t index,
                                                       CUdeviceptr address, const AddressedBuffers& earlier) {
  // The end of a range that is given as two pointers may be where a dead neighbor starts.
  const auto ends_there = [&](const Resource* resource) {
    const auto& buffer = static_cast<const BufferImpl&>(*resource);
    return buffer.address + buffer.size == address;
  };
  if (std::ranges::any_of(earlier.held(), ends_there)) return;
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
      warn_of_dead_address(kernel, index, argument.integer, buffers);
    }
  }
}

}  // namespace tenure::detail
