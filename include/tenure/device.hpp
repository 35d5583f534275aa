#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tenure/buffer.hpp"
#include "tenure/context.hpp"
#include "tenure/device_properties.hpp"
#include "tenure/event.hpp"
#include "tenure/stream.hpp"

namespace tenure {

class MipmappedArray;
class OpaqueArray;
class ResourceDescriptor;
class SurfaceObject;
class TextureObject;
struct ContextOptions;
struct MipmappedArrayOptions;
struct OpaqueArrayOptions;
struct TextureObjectOptions;

struct ComputeCapability {
  int major = 0;
  int minor = 0;
  auto operator<=>(const ComputeCapability&) const = default;
};

// A GPU, by its number. What it creates belongs to the thread's current context if that is on this device,
// and to the device's primary context otherwise.
class Device {
 public:
  // The device of the current context, or else the first.
  Device();
  explicit Device(int device_id);
  static std::vector<Device> get_all_devices();
  // The device with that uuid(), whatever its number is in this process. Throws if there is none.
  static Device from_uuid(std::string_view uuid);

  int device_id() const noexcept { return id_; }
  std::string name() const;
  std::string uuid() const;
  std::string pci_bus_id() const;
  ComputeCapability compute_capability() const;
  // The compute capability's digits, such as "90".
  std::string arch() const;
  std::size_t total_memory() const;
  DeviceProperties properties() const { return DeviceProperties(id_); }
  bool can_access_peer(const Device& peer) const;

  // Makes the primary context current on this thread.
  void set_current() const;
  // Makes `context` current, and returns the one that was.
  std::optional<Context> set_current(const Context& context) const;
  Context context() const;
  DeviceResources resources() const;
  // A green context, which runs its work on a part of the device. It is not made current.
  Context create_context(const ContextOptions& options) const;

  // The legacy default stream, or the per-thread one where CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM is not
  // 0.
  Stream default_stream() const { return Stream::default_stream(); }
  Stream create_stream(const StreamOptions& options = {}) const;
  Event create_event(const EventOptions& options = {}) const;
  // A builder with a stream of its own.
  GraphBuilder create_graph_builder() const;

  // What allocate() uses, on every thread: the device's own pool, until it is set.
  std::shared_ptr<MemoryResource> memory_resource() const;
  void set_memory_resource(std::shared_ptr<MemoryResource> resource) const;
  Buffer allocate(std::size_t size, const Stream& stream) const;

  OpaqueArray create_opaque_array(const OpaqueArrayOptions& options) const;
  MipmappedArray create_mipmapped_array(const MipmappedArrayOptions& options) const;
  TextureObject create_texture_object(const ResourceDescriptor& resource) const;
  TextureObject create_texture_object(const ResourceDescriptor& resource,
                                      const TextureObjectOptions& options) const;
  SurfaceObject create_surface_object(const ResourceDescriptor& resource) const;

  // Waits for all work in the context, other libraries' too, and releases what was waiting for it.
  void sync() const;

  bool operator==(const Device&) const = default;

 private:
  int id_ = 0;
};

// Makes a device's primary context current, and when it ends, the context that was current before.
class DeviceScope {
 public:
  explicit DeviceScope(const Device& device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  CUcontext previous_ = nullptr;
  Context kept_;
};

}  // namespace tenure
