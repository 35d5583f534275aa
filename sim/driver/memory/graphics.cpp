// OpenGL interop, and as much of a stand-in for OpenGL as that needs: contexts, and objects that hold bytes.
#include <algorithm>
#include <cstring>
#include <deque>
#include <utility>

#include "driver/entry_points.hpp"
#include "driver/graph/capture.hpp"
#include "driver/memory/allocation.hpp"
#include "driver/queue/context.hpp"

using namespace sim;

namespace {

constexpr unsigned gl_buffer_target = 0;

struct GlObject {
  void* gl_context;
  unsigned target;
  std::shared_ptr<Storage> storage;  // Null for an image.
  std::size_t size = 0;
  bool mapped = false;
  Clock handed_back;  // The last unmapping, which OpenGL's commands follow.
};

struct GraphicsResource : Object {
  using Handle = CUgraphicsResource;
  static constexpr Kind kind = Kind::graphics_resource;

  explicit GraphicsResource(GlObject& object) : object(object) {}
  void close() override {
    if (mapped) object.mapped = false;
    if (memory) free_allocation(memory, nullptr);
  }

  GlObject& object;
  bool mapped = false;
  std::shared_ptr<Allocation> memory;  // While a buffer is mapped. Each mapping has an address of its own.
};

thread_local void* current_gl_context = nullptr;

// By name, which counts from 1.
std::deque<GlObject>& gl_objects() { return immortal<std::deque<GlObject>>(); }

void require_gl_context(CUresult code = CUDA_ERROR_INVALID_GRAPHICS_CONTEXT) {
  require(current_gl_context != nullptr, "no OpenGL context is current", code);
}

GlObject& gl_object(unsigned name, unsigned target) {
  require_gl_context(CUDA_ERROR_INVALID_VALUE);
  require(name > 0, "the name is 0");
  require(name <= gl_objects().size() && gl_objects()[name - 1].gl_context == current_gl_context,
          "the OpenGL context has no object of that name", CUDA_ERROR_INVALID_HANDLE);
  GlObject& object = gl_objects()[name - 1];
  require(object.target == target, "the object is of another kind");
  return object;
}

CUgraphicsResource register_gl_object(unsigned name, unsigned target, unsigned flags) {
  const auto context = working_context();
  require(flags <= (target == gl_buffer_target ? unsigned{CU_GRAPHICS_REGISTER_FLAGS_WRITE_DISCARD}
                                               : 2U * CU_GRAPHICS_REGISTER_FLAGS_TEXTURE_GATHER - 1),
          "the flags do not suit the object");
  const auto resource = std::make_shared<GraphicsResource>(gl_object(name, target));
  stall(context->device);
  resource->owner = &context->root();
  return publish(resource);
}

// Checks that all are mapped, or that none is.
std::vector<std::shared_ptr<GraphicsResource>> graphics_resources(unsigned count, CUgraphicsResource* handles,
                                                                  bool mapped) {
  require(count > 0 && handles, "no resources are given");
  std::vector<std::shared_ptr<GraphicsResource>> resources;
  for (unsigned index = 0; index < count; ++index) {
    const auto resource = lookup<GraphicsResource>(handles[index]);
    require(std::ranges::count(resources, resource) == 0, "a resource is given twice",
            CUDA_ERROR_INVALID_HANDLE);
    if (mapped ? !resource->mapped : resource->object.mapped)
      fail(mapped ? CUDA_ERROR_NOT_MAPPED : CUDA_ERROR_ALREADY_MAPPED);
    resources.push_back(resource);
  }
  return resources;
}

}  // namespace

CUresult cuGraphicsGLRegisterBuffer(CUgraphicsResource* handle, unsigned buffer, unsigned flags) {
  return api([&] {
    auto& result = arg(handle);
    result = register_gl_object(buffer, gl_buffer_target, flags);
  });
}

CUresult cuGraphicsGLRegisterImage(CUgraphicsResource* handle, unsigned image, unsigned target,
                                   unsigned flags) {
  return api([&] {
    auto& result = arg(handle);
    require(target != gl_buffer_target, "the target is 0");
    result = register_gl_object(image, target, flags);
  });
}

CUresult cuGraphicsUnregisterResource(CUgraphicsResource handle) {
  return api([&] {
    const auto resource = lookup<GraphicsResource>(handle);
    resource->owner->device.check();
    require_gl_context();
    if (resource->mapped) fail(CUDA_ERROR_ALREADY_MAPPED);
    forbid_unless_relaxed();
    Device& device = resource->owner->device;
    close_handle(resource->handle);
    stall(device);
  });
}

CUresult cuGraphicsMapResources(unsigned count, CUgraphicsResource* handles, CUstream handle) {
  return api([&] {
    const auto stream = working_stream(handle);
    forbid_if_capturing(*stream);
    require_gl_context();
    for (const auto& resource : graphics_resources(count, handles, false)) {
      GlObject& object = resource->object;
      resource->mapped = object.mapped = true;
      stream->follow(object.handed_back);
      if (!object.storage) continue;
      resource->memory = add_allocation({.origin = Allocation::Origin::mapping,
                                         .place = Allocation::Place::device,
                                         .device = resource->owner->device.ordinal,
                                         .begin = fresh_device_addresses(object.size),
                                         .size = object.size,
                                         .host = object.storage->data(),
                                         .storage = object.storage,
                                         .access = resource->owner->device.peers,
                                         .context = resource->owner});
    }
    stream->enqueue({});
  });
}

CUresult cuGraphicsUnmapResources(unsigned count, CUgraphicsResource* handles, CUstream handle) {
  return api([&] {
    const auto stream = working_stream(handle);
    forbid_if_capturing(*stream);
    for (const auto& resource : graphics_resources(count, handles, true)) {
      if (resource->memory) free_allocation(std::exchange(resource->memory, nullptr), stream.get());
      resource->object.handed_back = stream->enqueue({});
      resource->mapped = resource->object.mapped = false;
    }
    require_gl_context();  // The real driver has unmapped them by the time that it fails.
  });
}

CUresult cuGraphicsResourceGetMappedPointer(CUdeviceptr* address, size_t* size, CUgraphicsResource handle) {
  return api([&] {
    const auto resource = lookup<GraphicsResource>(handle);
    if (!resource->memory) fail(resource->mapped ? CUDA_ERROR_NOT_MAPPED_AS_POINTER : CUDA_ERROR_NOT_MAPPED);
    put_if_asked(address, resource->memory->begin);
    put_if_asked(size, resource->memory->size);
  });
}

#pragma GCC visibility push(default)
extern "C" {

// Any number but 0 is a context.
CUresult tenureSimGlMakeCurrent(void* context) {
  current_gl_context = context;
  return CUDA_SUCCESS;
}

void* tenureSimGlGetCurrent() { return current_gl_context; }

CUresult tenureSimGlCreateBuffer(unsigned* name, const void* data, size_t size) {
  return api([&] {
    auto& result = arg(name);
    require_gl_context();
    require(data && size > 0 && size <= settings().memory, "the data is null, empty or too large");
    const auto storage = std::make_shared<Storage>(size);
    std::memcpy(storage->data(), data, size);
    gl_objects().push_back(
        {.gl_context = current_gl_context, .target = gl_buffer_target, .storage = storage, .size = size});
    result = gl_objects().size();
  });
}

CUresult tenureSimGlCreateImage(unsigned* name, unsigned target) {
  return api([&] {
    auto& result = arg(name);
    require_gl_context();
    require(target != gl_buffer_target, "the target is 0");
    gl_objects().push_back({.gl_context = current_gl_context, .target = target});
    result = gl_objects().size();
  });
}

// Waits for the last unmapping, as OpenGL does.
CUresult tenureSimGlReadBuffer(unsigned name, void* data, size_t size) {
  return api([&] {
    const GlObject& object = gl_object(name, gl_buffer_target);
    require(data && size <= object.size, "the destination is null, or larger than the buffer");
    require(!object.mapped, "CUDA has the buffer mapped", CUDA_ERROR_ALREADY_MAPPED);
    const Clock clock = object.handed_back;
    await(clock.own);
    clock.observe();
    std::memcpy(data, object.storage->data(), size);
  });
}
}
#pragma GCC visibility pop
