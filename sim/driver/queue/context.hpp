#pragma once

#include "driver/base/device.hpp"
#include "driver/base/handles.hpp"
#include "driver/queue/clock.hpp"

namespace sim {

// A primary context that is reset gets a new object and id under its old handle.
struct Context : Object {
  using Handle = CUcontext;
  static constexpr Kind kind = Kind::context;

  explicit Context(Device& device) : device(device) {}
  // What owns the memory and code made while this is current.
  const Context& root() const { return parent ? *parent : *this; }
  // Whether it is `other`, or one of its green contexts.
  bool is_within(const Context& other) const { return this == &other || &root() == &other; }

  Device& device;
  const std::uint64_t id = next_sequence();
  unsigned flags = 0;
  std::shared_ptr<Stream> legacy;                               // Null once the context is destroyed.
  std::map<std::uint64_t, std::shared_ptr<Stream>> per_thread;  // Default streams, by thread id.
  // By CUlimit.
  std::array<std::size_t, CU_LIMIT_PERSISTING_L2_CACHE_SIZE + 1> limits{1024, 8650752, 8 << 20, 2,
                                                                        2048, 64,      0};
  mutable std::size_t heap_used = 0;  // By kernels' calls of malloc.
  CUfunc_cache cache_config = CU_FUNC_CACHE_PREFER_NONE;
  std::vector<Clock> barrier;  // What all later work follows, from cuCtxWaitEvent.
  int green_contexts = 0;      // Those that a primary context is the parent of.
  // For a green context: the primary context, the other handle, and its share of the device.
  std::shared_ptr<Context> parent;
  CUgreenCtx green = nullptr;
  unsigned multiprocessor_count = multiprocessors;
};

// The context is live but has no handle yet.
std::shared_ptr<Context> create_context(Device& device, unsigned flags);
// Waits for its work, then ends all that it owns.
void destroy_context(Context& context);

std::shared_ptr<Context> retain_primary(Device& device);
void release_primary(Device& device);

// Null means the current context. Fails for one that is destroyed.
std::shared_ptr<Context> context_of(CUcontext handle = nullptr);
// The same, for calls that fail after a fault.
std::shared_ptr<Context> working_context(CUcontext handle = nullptr);
std::shared_ptr<Context> context_of_green(CUgreenCtx handle);

}  // namespace sim
