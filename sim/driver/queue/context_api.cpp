#include "driver/graph/capture.hpp"
#include "driver/memory/pool.hpp"
#include "driver/queue/context.hpp"

using namespace sim;

// The header has only the newer form of this.
extern "C" {
#undef cuCtxCreate
[[gnu::visibility("default")]] CUresult cuCtxCreate_v2(CUcontext* handle, unsigned flags, CUdevice device);
}

namespace {

void check_flags(unsigned flags) { require(!(flags & ~CU_CTX_FLAGS_MASK), "unknown context flags"); }

std::size_t& limit_of(CUlimit limit) {
  const auto context = working_context();
  require(limit < context->limits.size(), "unknown limit", CUDA_ERROR_UNSUPPORTED_LIMIT);
  return context->limits[limit];
}

CUmemAccess_flags& access_to(CUcontext peer) {
  const Device& own = working_context()->device;
  const Device& other = lookup<Context>(peer)->device;
  require(&own != &other, "the contexts are on one device", CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
  return (*other.peers)[own.ordinal];
}

}  // namespace

CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  return api([&] {
    auto& result = arg(handle);
    result = handle_of(*retain_primary(device_at(device)));
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return api([&] { release_primary(device_at(device)); });
}

CUresult cuDevicePrimaryCtxReset(CUdevice ordinal) {
  return api([&] {
    Device& device = device_at(ordinal);
    require(!device.primary || device.primary->green_contexts == 0, "the device has a green context",
            CUDA_ERROR_NOT_PERMITTED);
    if (const auto primary = device.primary) destroy_context(*primary);
    device.primary_flags = 0;
  });
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice ordinal, unsigned flags) {
  return api([&] {
    Device& device = device_at(ordinal);
    check_flags(flags);
    device.primary_flags = flags;
    if (device.primary) device.primary->flags = flags;
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned* flags, int* active) {
  return api([&] {
    const Device& device = device_at(ordinal);
    arg(flags) = device.primary_flags;
    arg(active) = device.primary && device.primary->legacy;
  });
}

CUresult cuCtxCreate_v4(CUcontext* handle, CUctxCreateParams* params, unsigned flags, CUdevice device) {
  return api([&] {
    auto& result = arg(handle);
    check_flags(flags);
    require(!params || (!params->numExecAffinityParams && !params->cigParams),
            "the simulator has no execution affinity or graphics", CUDA_ERROR_NOT_SUPPORTED);
    result = publish(create_context(device_at(device), flags));
    this_thread().contexts.push_back(result);
  });
}

CUresult cuCtxCreate_v2(CUcontext* handle, unsigned flags, CUdevice device) {
  return cuCtxCreate_v4(handle, nullptr, flags, device);
}

CUresult cuCtxDestroy(CUcontext handle) {
  return api([&] {
    const auto context = lookup<Context>(handle);
    require(context != context->device.primary && !context->green, "the context is not from cuCtxCreate",
            CUDA_ERROR_INVALID_CONTEXT);
    destroy_context(*context);
    close_handle(context->handle);
    auto& stack = this_thread().contexts;
    if (!stack.empty() && stack.back() == handle) stack.pop_back();
  });
}

CUresult cuCtxPushCurrent(CUcontext handle) {
  return api([&] {
    require(handle, "the context is null");
    lookup<Context>(handle);
    this_thread().contexts.push_back(handle);
  });
}

CUresult cuCtxPopCurrent(CUcontext* handle) {
  return api([&] {
    auto& stack = this_thread().contexts;
    require(!stack.empty(), "this thread has no current context", CUDA_ERROR_INVALID_CONTEXT);
    put_if_asked(handle, stack.back());
    stack.pop_back();
  });
}

CUresult cuCtxSetCurrent(CUcontext handle) {
  return api([&] {
    if (handle) lookup<Context>(handle);
    auto& stack = this_thread().contexts;
    if (!stack.empty()) stack.pop_back();
    if (handle) stack.push_back(handle);
  });
}

CUresult cuCtxGetCurrent(CUcontext* handle) {
  return api([&] {
    const auto& stack = this_thread().contexts;
    arg(handle) = stack.empty() ? nullptr : stack.back();
  });
}

CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext handle) {
  return api([&] { arg(device) = context_of(handle)->device.ordinal; });
}

CUresult cuCtxGetDevice(CUdevice* device) { return cuCtxGetDevice_v2(device, nullptr); }

CUresult cuCtxGetId(CUcontext handle, unsigned long long* id) {
  return api([&] { arg(id) = context_of(handle)->id; });
}

CUresult cuCtxGetFlags(unsigned* flags) {
  return api([&] { arg(flags) = context_of()->flags; });
}

CUresult cuCtxSetFlags(unsigned flags) {
  return api([&] {
    check_flags(flags);
    context_of()->flags = flags;
  });
}

CUresult cuCtxGetApiVersion(CUcontext handle, unsigned* version) {
  return api([&] {
    context_of(handle);
    arg(version) = 3020;
  });
}

CUresult cuCtxSynchronize_v2(CUcontext handle) {
  return api([&] {
    const auto context = working_context(handle);
    forbid_with_captures_in(*context);
    synchronize(context->device, outstanding_work(context->device, context.get()));
    trim_pools_to_threshold();
  });
}

CUresult cuCtxSynchronize() { return cuCtxSynchronize_v2(nullptr); }

CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
  return api([&] { limit_of(limit) = value; });
}

CUresult cuCtxGetLimit(size_t* value, CUlimit limit) {
  return api([&] { arg(value) = limit_of(limit); });
}

CUresult cuCtxSetCacheConfig(CUfunc_cache config) {
  return api([&] { working_context()->cache_config = config; });
}

CUresult cuCtxGetCacheConfig(CUfunc_cache* config) {
  return api([&] { arg(config) = working_context()->cache_config; });
}

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return api([&] {
    working_context();
    put_if_asked(least, 0);
    put_if_asked(greatest, greatest_priority);
  });
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  return api([&] {
    require(flags == 0, "the flags must be 0");
    if (access_to(peer)) fail(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    access_to(peer) = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  });
}

CUresult cuCtxDisablePeerAccess(CUcontext peer) {
  return api([&] {
    if (!access_to(peer)) fail(CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
    access_to(peer) = CU_MEM_ACCESS_FLAGS_PROT_NONE;
  });
}
