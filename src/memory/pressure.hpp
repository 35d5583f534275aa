#pragma once

#include <cstddef>
#include <string>

#include "base/function_ref.hpp"
#include "driver/context_state.hpp"
#include "lifetime/resource.hpp"
#include "platform/machine.hpp"

namespace tenure::detail {

struct Request {
  const DriverFunction& function;
  ContextState& context;
  std::size_t size;
  std::size_t limit = 0;             // What the source can ever hold, if that is known.
  const Resource* record = nullptr;  // The buffer to be, if it is listed already.
};

// The system would kill the process before it refused more of its memory, so a producer waits well short of
// that, for something that is parked, and then for the frees that stall. Returns false once there is no need
// to, or nothing to wait for.
bool wait_for_host_memory(std::size_t taken, std::size_t size);

// Runs `attempt` until it does not throw CUDA_ERROR_OUT_OF_MEMORY. Meanwhile it empties the caches, waits for
// what is parked, and collects garbage. Only then does it throw, with an account of where the memory is. Call
// it under no lock.
void allocate_patiently(const Request& request, FunctionRef<void()> attempt);

}  // namespace tenure::detail
