// Registrations, and the public calls on them. See Note [Graphics].
#include "interop/graphics.hpp"

#include "base/text.hpp"
#include "lifetime/reaper.hpp"
#include "memory/cache.hpp"
#include "tenure/graphics.hpp"

namespace tenure {

using namespace detail;

namespace {

unsigned to_driver(GraphicsFlags flags) {
  return (flags.read_only ? CU_GRAPHICS_REGISTER_FLAGS_READ_ONLY : 0) |
         (flags.write_discard ? CU_GRAPHICS_REGISTER_FLAGS_WRITE_DISCARD : 0) |
         (flags.surface_load_store ? CU_GRAPHICS_REGISTER_FLAGS_SURFACE_LDST : 0) |
         (flags.texture_gather ? CU_GRAPHICS_REGISTER_FLAGS_TEXTURE_GATHER : 0);
}

// The driver's own descriptions of these failures say nothing of OpenGL.
std::string cause_of(CUresult code, const Registration& registration) {
  if (code == CUDA_ERROR_INVALID_HANDLE)
    return cat(registration.name(), " does not exist in the current context");
  if (code == CUDA_ERROR_OUT_OF_MEMORY)
    return cat(registration.name(), " has no storage yet, or memory is out");
  if (code == CUDA_ERROR_INVALID_VALUE && registration.gl.is_known())
    return cat(registration.name(), " cannot be registered with these arguments");
  if (code == CUDA_ERROR_INVALID_VALUE || code == CUDA_ERROR_INVALID_GRAPHICS_CONTEXT ||
      code == CUDA_ERROR_OPERATING_SYSTEM)
    return cat("this thread needs a current OpenGL context on device ", registration.context()->device());
  return {};
}

// `call` registers the object, and returns the driver's code.
GraphicsResource register_object(DriverFunction& function, bool is_image, unsigned gl_name,
                                 FunctionRef<CUresult(CUgraphicsResource*)> call) {
  ContextState& context = ContextState::require_current();
  // Registering waits for the whole device, as unregistering does. So what was put off costs nothing now.
  Reaper::get().release_due();
  Cache::stalling().evict();
  auto registration = make<Registration>(context, is_image, gl_name);
  const DriverScope scope(&context);
  CUgraphicsResource handle = nullptr;
  const CUresult code = call(&handle);
  if (const std::string cause = cause_of(code, *registration); !cause.empty())
    throw_cuda_error(code, function.name(), cause);
  function.check(code);
  registration->set_handle(handle);
  return to_handle<GraphicsResource>(std::move(registration));
}

[[noreturn]] void throw_not_mapped(const Registration& registration) {
  throw Error(cat("this GraphicsResource (", registration.name(), ") is not mapped"));
}

void unmap_resource(const GraphicsResource& resource, const Stream* stream) {
  const auto registration = acquire<Registration>(resource);
  const auto buffer = registration->mapping();
  if (!buffer) throw_not_mapped(*registration);
  if (stream != nullptr) buffer->set_deallocation_stream(*stream);
  if (!buffer->unmap()) throw_not_mapped(*registration);
}

}  // namespace

Registration::Registration(ContextState& context, bool is_image, unsigned gl_name)
    : Resource(&context), is_image_(is_image), gl_name_(gl_name) {}

Registration::~Registration() = default;

std::string Registration::name() const { return cat("OpenGL ", is_image_ ? "image " : "buffer ", gl_name_); }

void Registration::set_handle(CUgraphicsResource registered) noexcept {
  handle = registered;
  set_release_policy(Release::stalling);
}

Hold<MappedBuffer> Registration::mapping() {
  const std::lock_guard lock(mapping_mutex_);
  return mapping_;
}

void Registration::set_mapping(Hold<MappedBuffer> buffer) noexcept {
  const std::lock_guard lock(mapping_mutex_);
  // Without a handle, nothing would ever break the cycle. The parameter is dropped after the lock.
  if (!buffer || has_open_handle()) std::swap(mapping_, buffer);
}

Buffer Registration::map(const Stream& stream) {
  if (is_image_) {
    throw_cuda_error(CUDA_ERROR_NOT_MAPPED_AS_POINTER, "cuGraphicsResourceGetMappedPointer",
                     cat(name(), " has no address; give its handle to the driver, and get an array"));
  }
  const auto target = StreamImpl::resolve(stream);
  if (!gl.is_any_current()) {
    throw_cuda_error(CUDA_ERROR_INVALID_GRAPHICS_CONTEXT, "cuGraphicsMapResources",
                     cat("make the context of ", name(), " current on this thread first"));
  }
  // The last buffer may have been closed where it could not be unmapped.
  if (const auto earlier = mapping(); earlier && earlier->is_closed()) earlier->unmap();
  const auto buffer = make<MappedBuffer>(*this, *target);
  auto result = to_handle<Buffer>(*buffer);
  if (is_mapped.exchange(true))
    throw Error(cat("this GraphicsResource (", name(), ") is already mapped; unmap it first"));
  try {
    Resource* const use = buffer.get();
    if (target->queue().submit({op::MapGraphics{handle}, {&use, 1}, Reach::until_dropped}).is_declined())
      throw Error("a GraphicsResource cannot be mapped on a stream that is capturing; map it before");
  } catch (...) {
    is_mapped.store(false);
    throw;
  }
  buffer->note_mapped();
  try {
    const DriverScope scope(context());
    cu::GraphicsResourceGetMappedPointer(&buffer->address, &buffer->size, handle);
  } catch (...) {
    Access::close_quietly(*buffer);
    set_mapping(buffer);
    (void)buffer->on_close();
    throw;
  }
  set_mapping(buffer);
  return result;
}

std::exception_ptr Registration::on_close() noexcept {
  const auto buffer = mapping();
  if (!buffer) return nullptr;
  Access::close_quietly(*buffer);
  return buffer->on_close();
}

void Registration::on_last_handle() noexcept { set_mapping({}); }

bool Registration::can_release_here() const noexcept {
  return handle == nullptr || context()->known_lost() || gl.is_current();
}

void Registration::release() {
  if (handle == nullptr) return;
  // The buffer's release has failed, and said so. What stays mapped cannot be unregistered.
  if (is_mapped.load()) (void)context()->unmap_idle(handle);
  cu::GraphicsUnregisterResource(handle);
}

GraphicsResource GraphicsResource::from_gl_buffer(unsigned buffer, GraphicsFlags flags) {
  const unsigned bits = to_driver(flags);
  return register_object(cu::GraphicsGLRegisterBuffer, false, buffer, [&](CUgraphicsResource* handle) {
    return cu::GraphicsGLRegisterBuffer.attempt(handle, buffer, bits);
  });
}

GraphicsResource GraphicsResource::from_gl_image(unsigned image, unsigned target, GraphicsFlags flags) {
  const unsigned bits = to_driver(flags);
  return register_object(cu::GraphicsGLRegisterImage, true, image, [&](CUgraphicsResource* handle) {
    return cu::GraphicsGLRegisterImage.attempt(handle, image, target, bits);
  });
}

CUgraphicsResource GraphicsResource::handle() const { return acquire<Registration>(*this)->handle; }

bool GraphicsResource::is_mapped() const noexcept {
  return !is_closed() && peek<Registration>(*this).is_mapped.load();
}

Buffer GraphicsResource::map(const Stream& stream) const { return acquire<Registration>(*this)->map(stream); }
void GraphicsResource::unmap() const { unmap_resource(*this, nullptr); }
void GraphicsResource::unmap(const Stream& stream) const { unmap_resource(*this, &stream); }

void GraphicsResource::close(const Stream& stream, CloseOptions options) const {
  if (is_closed()) return;
  try {
    const auto buffer =
        may_release() && !called_by_driver() ? peek<Registration>(*this).mapping() : Hold<MappedBuffer>();
    if (buffer) buffer->set_deallocation_stream(stream);
  } catch (const Error&) {
    close();
    throw;
  }
  close(options);
}

}  // namespace tenure
