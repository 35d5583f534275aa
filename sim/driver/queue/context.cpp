#include "driver/queue/context.hpp"

#include <ctime>
#include <thread>
#include <utility>

#include "driver/code/library.hpp"
#include "driver/memory/allocation.hpp"
#include "driver/queue/stream.hpp"

namespace sim {
namespace {

// A real context takes many milliseconds to end, and a program may rely on its clock having moved by then.
void outlast_a_clock_tick() {
  timespec tick{};
  clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
  std::this_thread::sleep_for(3 * std::chrono::nanoseconds(tick.tv_nsec) + std::chrono::milliseconds(2));
}

}  // namespace

std::shared_ptr<Context> create_context(Device& device, unsigned flags) {
  auto context = std::make_shared<Context>(device);
  context->flags = flags;
  context->legacy = std::make_shared<Stream>(context, Stream::Role::legacy, CU_STREAM_DEFAULT);
  ++device.live_contexts;
  return context;
}

void destroy_context(Context& context) {
  const std::shared_ptr<Stream> legacy = std::exchange(context.legacy, nullptr);
  if (!legacy) return;
  Device& device = context.device;
  if (context.parent) --context.parent->green_contexts;
  for (const Clock& clock : outstanding_work(device, &context)) {
    await(clock.own);
    clock.observe();
  }
  legacy->close();
  for (const auto& [thread, stream] : std::exchange(context.per_thread, {})) stream->close();
  close_handles_of(context);
  unload_code_of(context);
  free_allocations_of(context);
  if (!context.green) outlast_a_clock_tick();
  if (--device.live_contexts > 0) return;
  device.clear_fault();
  for (int peer = 0; peer < settings().devices; ++peer) {
    if (peer == device.ordinal) continue;
    (*device.peers)[peer] = (*device_at(peer).peers)[device.ordinal] = CU_MEM_ACCESS_FLAGS_PROT_NONE;
  }
}

std::shared_ptr<Context> retain_primary(Device& device) {
  if (!device.primary || !device.primary->legacy) {
    auto context = create_context(device, device.primary_flags);
    if (device.primary) {
      pass_handle(*device.primary, context);
    } else {
      publish(context);
    }
    device.primary = std::move(context);
  }
  ++device.primary_references;
  return device.primary;
}

void release_primary(Device& device) {
  require(device.primary_references > 0, "the primary context is not retained", CUDA_ERROR_INVALID_CONTEXT);
  if (--device.primary_references == 0) destroy_context(*device.primary);
}

std::shared_ptr<Context> context_of(CUcontext handle) {
  if (!handle) {
    const std::vector<CUcontext>& stack = this_thread().contexts;
    require(!stack.empty(), "this thread has no current context", CUDA_ERROR_INVALID_CONTEXT);
    handle = stack.back();
  }
  auto context = lookup<Context>(handle);
  if (!context->legacy) fail(CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return context;
}

std::shared_ptr<Context> working_context(CUcontext handle) {
  auto context = context_of(handle);
  context->device.check();
  return context;
}

}  // namespace sim
