#pragma once

#include <span>

#include "code/kernel.hpp"
#include "memory/address_map.hpp"
#include "tenure/argument.hpp"

namespace tenure::detail {

// Finds the buffers that a kernel's arguments point into as bare addresses or in structs, and warns of a
// pointer to a dead buffer. There is one argument for each parameter. Call it under no lock.
void find_addressed_buffers(const KernelImpl& kernel, std::span<const Argument> arguments,
                            AddressedBuffers& buffers);

}  // namespace tenure::detail
