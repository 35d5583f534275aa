// OpenGL's buffers and images, for CUDA's work. Nothing here needs OpenGL's headers.
#pragma once

#include "tenure/buffer.hpp"
#include "tenure/handle.hpp"
#include "tenure/stream.hpp"

struct CUgraphicsResource_st;
using CUgraphicsResource = CUgraphicsResource_st*;

namespace tenure {

// How CUDA will use an object of OpenGL's.
struct GraphicsFlags {
  bool read_only = false;
  bool write_discard = false;  // CUDA overwrites all of it, and reads nothing of OpenGL's.
  bool surface_load_store = false;
  bool texture_gather = false;
};

// An object of OpenGL's that is registered with the current CUDA context. To register, map and unmap it, its
// OpenGL context must be current too. close() unmaps it first.
//
// It may be dropped or closed anywhere. The driver waits for the whole device when it registers or
// unregisters, so the release may be put off until a Device::sync() or drain() on a thread with that context.
class GraphicsResource : public Handle {
 public:
  static GraphicsResource from_gl_buffer(unsigned buffer, GraphicsFlags flags = {});
  // A texture or a renderbuffer, with a target such as GL_TEXTURE_2D.
  static GraphicsResource from_gl_image(unsigned image, unsigned target, GraphicsFlags flags = {});

  CUgraphicsResource handle() const;
  bool is_mapped() const noexcept;

  // Takes a buffer over from OpenGL, for the work on `stream` from now on. The result keeps this resource,
  // and closing it unmaps as unmap() does.
  Buffer map(const Stream& stream) const;
  // Closes the mapped buffer and its slices, and hands the memory back: OpenGL's later commands follow all
  // work that was given the buffer, on any stream. The wait is queued on the stream that it was mapped on.
  void unmap() const;
  // The same, with the wait on `stream`.
  void unmap(const Stream& stream) const;
  using Handle::close;
  // Closes it, and any unmap has its wait on `stream`. It is closed even if that stream is refused.
  void close(const Stream& stream, CloseOptions options = {}) const;
};

}  // namespace tenure
