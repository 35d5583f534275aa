// Host code in a stream's order, by cuda.core's names.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "tenure/buffer.hpp"
#include "tenure/host_function.hpp"
#include "tenure/stream.hpp"

namespace tenure {

// The same as stream.callback(function).
inline void host_launch(const Stream& stream, HostFunction function) { stream.callback(std::move(function)); }

struct HostCopyArgs {
  std::uintptr_t dst = 0;
  std::uintptr_t src = 0;
  std::size_t nbytes = 0;
};

// A host function whose data is a HostCopyArgs. It reads that when it runs, and keeps nothing.
void host_copy_fn(void* args) noexcept;

// A host function that copies between buffers which the host can reach, and keeps both even if they are
// closed. The sizes must be equal, and the bytes must not overlap.
HostFunction host_copy(const Buffer& destination, const Buffer& source);

}  // namespace tenure
