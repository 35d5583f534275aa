#include <algorithm>

#include "driver/graph/capture.hpp"
#include "driver/memory/pool.hpp"
#include "driver/queue/context.hpp"

using namespace sim;

namespace {

CUstream create_stream(const std::shared_ptr<Context>& context, unsigned flags, int priority) {
  require(flags <= CU_STREAM_NON_BLOCKING, "unknown stream flags");
  const auto stream = std::make_shared<Stream>(context, Stream::Role::created, flags,
                                               std::clamp(priority, greatest_priority, 0));
  stream->owner = context.get();
  return publish(stream);
}

std::shared_ptr<Stream> stream_to_watch(CUstream handle) {
  auto stream = working_stream(handle);
  forbid_if_capturing(*stream);
  forbid_unless_relaxed();
  return stream;
}

// Harmless as they seem, some questions invalidate the stream's capture, in every mode.
std::shared_ptr<Stream> stream_to_ask(CUstream handle) {
  auto stream = working_stream(handle);
  if (stream->capture) forbid_if_capturing(*stream);
  return stream;
}

}  // namespace

CUresult cuStreamCreateWithPriority(CUstream* handle, unsigned flags, int priority) {
  return api([&] {
    auto& result = arg(handle);
    result = create_stream(working_context(), flags, priority);
  });
}

CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return cuStreamCreateWithPriority(handle, flags, 0);
}

CUresult cuStreamDestroy(CUstream handle) {
  return api([&] {
    const auto stream = lookup<Stream>(handle);
    stream->device().check();
    close_handle(stream->handle);
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return api([&] {
    synchronize(*stream_to_watch(handle));
    trim_pools_to_threshold();
  });
}

CUresult cuStreamQuery(CUstream handle) {
  return api([&] {
    const auto stream = stream_to_watch(handle);
    stream->device().reveal_fault();
    if (!stream->clock().own.completed()) return CUDA_ERROR_NOT_READY;
    if (stream->role == Stream::Role::legacy) {
      for (const Clock& clock : stream->implicit_predecessors()) {
        if (!clock.own.completed()) return CUDA_ERROR_NOT_READY;
      }
    }
    synchronize(*stream);
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamGetPriority(CUstream handle, int* priority) {
  return api([&] { arg(priority) = working_stream(handle)->priority; });
}

CUresult cuStreamGetFlags(CUstream handle, unsigned* flags) {
  return api([&] { arg(flags) = stream_to_ask(handle)->flags; });
}

CUresult cuStreamGetId(CUstream handle, unsigned long long* id) {
  return api([&] { arg(id) = stream_to_ask(handle)->timeline().id; });
}

CUresult cuStreamGetDevice(CUstream handle, CUdevice* device) {
  return api([&] { arg(device) = stream_to_ask(handle)->device().ordinal; });
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext* context) {
  return api([&] { arg(context) = handle_of(*working_stream(handle)->context); });
}

CUresult cuStreamGetCtx_v2(CUstream handle, CUcontext* context, CUgreenCtx* green) {
  return api([&] {
    const auto own = working_stream(handle)->context;
    put_if_asked(context, handle_of(own->root()));
    put_if_asked(green, own->green);
  });
}

CUresult cuStreamGetGreenCtx(CUstream handle, CUgreenCtx* green) {
  return api([&] { arg(green) = working_stream(handle)->context->green; });
}

CUresult cuGreenCtxStreamCreate(CUstream* handle, CUgreenCtx green, unsigned flags, int priority) {
  return api([&] {
    auto& result = arg(handle);
    require(flags == CU_STREAM_NON_BLOCKING, "a green context's stream must be non-blocking");
    result = create_stream(context_of_green(green), flags, priority);
  });
}

CUresult cuStreamGetAttribute(CUstream handle, CUstreamAttrID name, CUstreamAttrValue* value) {
  return api([&] {
    const auto stream = working_stream(handle);
    arg(value) = stream->attributes[name];
    if (name == CU_LAUNCH_ATTRIBUTE_PRIORITY) value->priority = stream->priority;
  });
}

CUresult cuStreamSetAttribute(CUstream handle, CUstreamAttrID name, const CUstreamAttrValue* value) {
  return api([&] {
    const auto stream = working_stream(handle);
    stream->attributes[name] = arg(value);
    if (name == CU_LAUNCH_ATTRIBUTE_PRIORITY)
      stream->priority = std::clamp(value->priority, greatest_priority, 0);
  });
}

// For reports. It must come before the stream's first work, which reads the name without the lock.
extern "C" [[gnu::visibility("default")]] CUresult tenureSimNameStream(CUstream handle, const char* name) {
  return api([&] {
    require(name != nullptr, "the name is null");
    Timeline& timeline = stream_to_ask(handle)->timeline();
    timeline.name = text("stream ", timeline.id, " '", name, "'");
  });
}
