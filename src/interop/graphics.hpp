// Note [Graphics]
// A mapped buffer holds its registration. The registration holds the buffer in turn for as long as the user
// has a handle to unmap it with, so the stamps of all work on the mapping are there to be read.
//
// Unmapping is an order that the user asks for, like an export, and not a release: OpenGL draws right after
// it, so it cannot be parked. It closes the buffer, makes one stream wait for the stamps, and is queued
// there. What the user never unmaps is unmapped by the buffer's release, once all its work has ended.
//
// The driver wants an OpenGL context to be current for all of this, so the reaper keeps either record, once
// it is dead, until a thread that has the context synchronizes.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "driver/opengl.hpp"
#include "memory/buffer.hpp"

namespace tenure::detail {

class MappedBuffer;

// The record behind a GraphicsResource.
class Registration final : public Resource {
 public:
  Registration(ContextState& context, bool is_image, unsigned gl_name);
  ~Registration() override;

  const char* kind() const noexcept override { return "GraphicsResource"; }
  std::string name() const override;

  void set_handle(CUgraphicsResource registered) noexcept;
  Buffer map(const Stream& stream);
  // The buffer of the present mapping, which may be closed. Empty once the user has no handle.
  Hold<MappedBuffer> mapping();
  // Holds `buffer`, or none, in place of the last one.
  void set_mapping(Hold<MappedBuffer> buffer) noexcept;

  const GlContext gl = GlContext::current();
  CUgraphicsResource handle = nullptr;
  std::atomic<bool> is_mapped{false};

 private:
  void release() override;
  bool can_release_here() const noexcept override;
  std::exception_ptr on_close() noexcept override;
  void on_last_handle() noexcept override;

  const bool is_image_;
  const unsigned gl_name_;
  std::mutex mapping_mutex_;
  Hold<MappedBuffer> mapping_;
};

// OpenGL's memory, from one map() to its unmap().
class MappedBuffer final : public BufferImpl {
 public:
  MappedBuffer(Registration& registration, StreamImpl& stream);
  ~MappedBuffer() override;

  const char* outside_holder() const noexcept override {
    return "its GraphicsResource, until it is unmapped";
  }
  void set_deallocation_stream(const Stream& stream) override;
  void note_slice(BufferImpl& slice) override;

  void note_mapped() noexcept { needs_unmap_.store(true); }
  // Returns false if it has been unmapped, or another thread is at it. A failure leaves it to be repeated.
  bool unmap();
  // Unmaps it unless this thread or its stream cannot do that now, and returns any failure.
  std::exception_ptr on_close() noexcept override;

 private:
  void release() override;
  bool can_release_here() const noexcept override;
  Hold<StreamImpl> unmapping_stream();
  void close_with_slices() noexcept;
  void order_after_work(StreamImpl& stream);

  Registration& registration_;
  std::atomic<bool> needs_unmap_{false};  // The thread that unmaps clears it first.
  bool was_exposed_ = false;              // Only the thread that unmaps uses it.
  std::mutex parts_mutex_;                // Guards the slices and the stream's slot.
  std::vector<Resource*> slices_;         // Each is pinned.
  std::size_t stream_slot_;
};

}  // namespace tenure::detail
