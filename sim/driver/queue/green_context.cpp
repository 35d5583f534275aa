// Green contexts. Their share of multiprocessors limits cooperative launches and occupancy, not speed.
#include <algorithm>

#include "driver/graph/capture.hpp"
#include "driver/queue/context.hpp"
#include "driver/queue/event.hpp"

namespace sim {
namespace {

struct GreenContext : Object {
  using Handle = CUgreenCtx;
  static constexpr Kind kind = Kind::green_context;
  std::shared_ptr<Context> context;
};

struct ResourceDescription : Object {
  using Handle = CUdevResourceDesc;
  static constexpr Kind kind = Kind::resource_description;
  int device = 0;
  unsigned count = 0;
};

// The driver has no call that destroys a description, so equal ones share a handle.
struct Descriptions {
  std::map<std::pair<int, unsigned>, CUdevResourceDesc> known;
};

constexpr unsigned cluster_alignment = 8;
// What a resource keeps in its padding.
enum Private { device_byte, from_split_byte };

CUdevResource make_resource(int device, unsigned count, bool from_split,
                            unsigned alignment = cluster_alignment) {
  CUdevResource resource{};
  if (count == 0) return resource;
  resource.type = CU_DEV_RESOURCE_TYPE_SM;
  resource._internal_padding[device_byte] = device;
  resource._internal_padding[from_split_byte] = from_split;
  resource.sm = {count, alignment, alignment};
  return resource;
}

void check_type(CUdevResourceType type) {
  require(type == CU_DEV_RESOURCE_TYPE_SM, "the only resources are multiprocessors",
          CUDA_ERROR_INVALID_RESOURCE_TYPE);
}

CUdevResource resource_of(const Context& context, CUdevResourceType type) {
  check_type(type);
  return make_resource(context.device.ordinal, context.multiprocessor_count, false);
}

void record_all(const std::shared_ptr<Context>& context, CUevent handle) {
  const auto event = lookup<Event>(handle);
  forbid_with_captures_in(*context);
  const auto gather = std::make_shared<Stream>(context, Stream::Role::branch, CU_STREAM_NON_BLOCKING);
  for (const Clock& clock : outstanding_work(context->device, context.get())) gather->follow(clock);
  record_or_capture(event, *gather, 0);
  gather->close();
}

void wait_all(Context& context, CUevent handle) {
  const auto event = lookup<Event>(handle);
  forbid_with_captures_in(context);
  if (event->capture) refuse_captured(*event);
  context.barrier.push_back(event->clock);
  std::erase_if(context.barrier, [](const Clock& clock) { return clock.own.observed(); });
}

}  // namespace

std::shared_ptr<Context> context_of_green(CUgreenCtx handle) { return lookup<GreenContext>(handle)->context; }

}  // namespace sim

using namespace sim;

CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource* resource, CUdevResourceType type) {
  return api([&] {
    check_type(type);
    arg(resource) = make_resource(device_at(device).ordinal, multiprocessors, false);
  });
}

CUresult cuCtxGetDevResource(CUcontext handle, CUdevResource* resource, CUdevResourceType type) {
  return api([&] { arg(resource) = resource_of(*context_of(handle), type); });
}

CUresult cuGreenCtxGetDevResource(CUgreenCtx handle, CUdevResource* resource, CUdevResourceType type) {
  return api([&] { arg(resource) = resource_of(*context_of_green(handle), type); });
}

CUresult cuDevSmResourceSplitByCount(CUdevResource* groups, unsigned* count, const CUdevResource* input,
                                     CUdevResource* remaining, unsigned flags, unsigned least) {
  return api([&] {
    const CUdevResource whole = arg(input);
    check_type(whole.type);
    require(flags <= CU_DEV_SM_RESOURCE_SPLIT_MAX_POTENTIAL_CLUSTER_SIZE, "unknown flags");
    require(!whole._internal_padding[from_split_byte], "the result of a split cannot be split again",
            CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION);
    least = std::max(least, 1U);
    require(least <= whole.sm.smCount, "the resource has too few multiprocessors",
            CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION);
    const unsigned alignment =
        flags & CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING ? 2 : cluster_alignment;
    const unsigned size = std::min<unsigned>(round_up(least, alignment), whole.sm.smCount);
    const unsigned possible = whole.sm.smCount / size;
    require(!groups || arg(count) > 0, "no groups were asked for");
    arg(count) = groups ? std::min(*count, possible) : possible;
    if (!groups) return;
    const int device = whole._internal_padding[device_byte];
    std::fill_n(groups, *count, make_resource(device, size, true, alignment));
    put_if_asked(remaining, make_resource(device, whole.sm.smCount - *count * size, true, alignment));
  });
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc* handle, CUdevResource* resources, unsigned count) {
  return api([&] {
    require(resources && count > 0, "no resources were given");
    const auto description = std::make_shared<ResourceDescription>();
    description->device = resources->_internal_padding[device_byte];
    for (unsigned i = 0; i < count; ++i) {
      check_type(resources[i].type);
      description->count += resources[i].sm.smCount;
      require(resources[i]._internal_padding[device_byte] == description->device &&
                  description->count <= multiprocessors,
              "the resources are not from one split", CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION);
    }
    CUdevResourceDesc& known = immortal<Descriptions>().known[{description->device, description->count}];
    if (!known) known = publish(description);
    arg(handle) = known;
  });
}

CUresult cuGreenCtxCreate(CUgreenCtx* handle, CUdevResourceDesc resources, CUdevice ordinal, unsigned flags) {
  return api([&] {
    auto& result = arg(handle);
    Device& device = device_at(ordinal);
    const auto description = lookup<ResourceDescription>(resources);
    require(flags == CU_GREEN_CTX_DEFAULT_STREAM, "the flags must be CU_GREEN_CTX_DEFAULT_STREAM");
    require(description->device == ordinal, "the resources are another device's");
    const auto green = std::make_shared<GreenContext>();
    const auto primary = retain_primary(device);
    green->context = create_context(device, primary->flags);
    green->context->parent = primary;
    ++primary->green_contexts;
    green->context->multiprocessor_count = description->count;
    publish(green->context);
    result = green->context->green = publish(green);
  });
}

CUresult cuGreenCtxDestroy(CUgreenCtx handle) {
  return api([&] {
    const auto context = context_of_green(handle);
    close_handle(number_of(handle));
    destroy_context(*context);
    close_handle(context->handle);
    release_primary(context->device);
  });
}

CUresult cuCtxFromGreenCtx(CUcontext* context, CUgreenCtx handle) {
  return api([&] { arg(context) = handle_of(*context_of_green(handle)); });
}

CUresult cuGreenCtxGetId(CUgreenCtx handle, unsigned long long* id) {
  return api([&] { arg(id) = (handle ? context_of_green(handle) : context_of())->id; });
}

CUresult cuGreenCtxRecordEvent(CUgreenCtx handle, CUevent event) {
  return api([&] { record_all(context_of_green(handle), event); });
}

CUresult cuCtxRecordEvent(CUcontext handle, CUevent event) {
  return api([&] { record_all(working_context(handle), event); });
}

CUresult cuGreenCtxWaitEvent(CUgreenCtx handle, CUevent event) {
  return api([&] { wait_all(*context_of_green(handle), event); });
}

CUresult cuCtxWaitEvent(CUcontext handle, CUevent event) {
  return api([&] { wait_all(*working_context(handle), event); });
}
