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

void require_gl_context(const void* wanted = current_gl_context) {
  require(current_gl_context && current_gl_context == wanted, "the object's OpenGL context is not current",
          CUDA_ERROR_INVALID_GRAPHICS_CONTEXT);
}

GlObject& gl_object(unsigned name, unsigned target) {
  require_gl_context();
  require(name > 0 && name <= gl_objects().size(), "OpenGL has no object of that name");
  GlObject& object = gl_objects()[name - 1];
  require(object.gl_context == current_gl_context, "the object belongs to another OpenGL context");
  require(object.target == target, "the object is of another kind");
  return object;
}

CUgraphicsResource register_gl_object(unsigned name, unsigned target, unsigned flags) {
  const auto context = working_context();
  constexpr unsigned both = CU_GRAPHICS_REGISTER_FLAGS_READ_ONLY | CU_GRAPHICS_REGISTER_FLAGS_WRITE_DISCARD;
  require(flags < 2 * CU_GRAPHICS_REGISTER_FLAGS_TEXTURE_GATHER && (flags & both) != both,
          "the flags are unknown, or contradict each other");
  const auto resource = std::make_shared<GraphicsResource>(gl_object(name, target));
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
    require_gl_context(resource->object.gl_context);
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
    require_gl_context(resource->object.gl_context);
    forbid_unless_relaxed();
    close_handle(resource->handle);
  });
}

CUresult cuGraphicsMapResources(unsigned count, CUgraphicsResource* handles, CUstream handle) {
  return api([&] {
    const auto stream = working_stream(handle);
    forbid_if_capturing(*stream);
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
