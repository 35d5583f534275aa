// Refuses a buffer that a kernel would fault on.
#pragma once

#include <span>

#include "code/kernel.hpp"
#include "lifetime/block.hpp"
#include "tenure/argument.hpp"

namespace tenure::detail {

class Timeline;

// The slow part of require_reachable(), for the argument at `index`.
void check_reachability(const KernelImpl& kernel, std::size_t index, Block& buffer, ContextState& context,
                        const Timeline* stream);

// Throws if the kernels of `context` cannot use a buffer among the arguments. `stream` is the timeline of a
// launch, and null for a graph's node.
inline void require_reachable(const KernelImpl& kernel, std::span<const Argument> arguments,
                              ContextState& context, const Timeline* stream) {
  for (const Argument& argument : arguments) {
    if (!argument.is_buffer) continue;
    auto& buffer = static_cast<Block&>(*argument.resource);
    if (buffer.reached_from.load(std::memory_order_relaxed) != &context) [[unlikely]]
      check_reachability(kernel, &argument - arguments.data(), buffer, context, stream);
  }
}

}  // namespace tenure::detail
