#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "tenure/argument.hpp"
#include "tenure/cuda_types.hpp"
#include "tenure/handle.hpp"
#include "tenure/stream.hpp"

namespace tenure {

class IpcBufferDescriptor;
class MemoryPool;
class MemoryResource;
struct CopyOptions;

// A contiguous range of plain values in the host's memory, such as a vector, an array or a span.
template <class Range>
concept HostRange = requires(Range& range) {
  requires std::is_trivially_copyable_v<typename decltype(std::span(range))::value_type>;
};

// Bytes on a device or on the host. They stay until all work that was given the buffer has ended.
class Buffer : public Handle {
 public:
  // Memory that `owner`, if any, keeps valid. The owner is let go when the buffer is released.
  static Buffer from_handle(CUdeviceptr address, std::size_t size, Owner owner = {});
  // Memory within one of our objects, such as a variable of loaded code. It stays even if that is closed.
  template <std::derived_from<Handle> Object>
  static Buffer from_handle(CUdeviceptr address, std::size_t size, const Object& owner) {
    return within(address, size, owner);
  }
  // Memory that is released with resource->deallocate(address, size, stream).
  static Buffer from_handle(CUdeviceptr address, std::size_t size, std::shared_ptr<MemoryResource> resource,
                            const Stream& stream);

  // The address. Work that is given it keeps the buffer, and from now on the memory outlasts what is queued,
  // when the buffer is dropped, on every stream that we know other libraries to reach.
  CUdeviceptr handle() const;
  // The address, for work on `stream` alone. It records the use as record_use() does, and so costs nothing on
  // other streams. Throws for a bare handle or the per-thread default stream, unless that is capturing.
  CUdeviceptr address_on(const Stream& stream) const;
  // The address as a pointer, for memory that the host can reach.
  template <class T = std::byte>
  T* data() const {
    return reinterpret_cast<T*>(handle());
  }
  // Zero once closed.
  std::size_t size() const noexcept;
  // Null where there is none.
  std::shared_ptr<MemoryResource> memory_resource() const;
  Owner owner() const;
  // -1 for memory of no device.
  int device_id() const;
  bool is_device_accessible() const;
  bool is_host_accessible() const;
  bool is_managed() const;
  // What reports call the buffer: at most 1024 bytes, and empty until it is set. A slice has its whole's.
  std::string name() const;
  void set_name(std::string_view name) const;

  // A view of the bytes [offset, offset + size). It keeps the whole alive, and outlives its close().
  Buffer slice(std::size_t offset, std::size_t size) const;

  // The sizes must be equal.
  void copy_from(const Buffer& source, const Stream& stream) const;
  void copy_to(const Buffer& destination, const Stream& stream) const {
    destination.copy_from(*this, stream);
  }
  // Takes the range's values during the call, so the range may change or end as soon as that returns.
  template <HostRange Range>
  void copy_from(const Range& source, const Stream& stream) const {
    copy_from_host(std::as_bytes(std::span(source)), stream);
  }
  // Waits for the stream, since nothing could keep the range alive. Not during a capture.
  template <HostRange Range>
    requires requires(Range& range) { std::as_writable_bytes(std::span(range)); }
  void copy_to(Range&& destination, const Stream& stream) const {
    copy_to_host(std::as_writable_bytes(std::span(destination)), stream);
  }
  // Copies into a new buffer from the same memory resource.
  Buffer copy_to(const Stream& stream) const;
  // Repeats a pattern of 1, 2 or 4 bytes.
  void fill_bytes(std::span<const std::byte> pattern, const Stream& stream) const;
  template <class T>
    requires std::is_trivially_copyable_v<T> && (sizeof(T) == 1 || sizeof(T) == 2 || sizeof(T) == 4)
  void fill(T value, const Stream& stream) const {
    fill_bytes(std::as_bytes(std::span(&value, 1)), stream);
  }

  // Tells us of work that we cannot see: the memory stays until all that is on `stream` when the buffer is
  // dropped has ended. On a stream that is a bare handle, or the per-thread default, it covers only what is
  // queued already.
  void record_use(const Stream& stream) const;
  // The stream in whose order the memory is freed. At first, the one that it was allocated on.
  void set_deallocation_stream(const Stream& stream) const;
  using Handle::close;
  void close(const Stream& stream, CloseOptions options = {}) const;

  // With hints for the driver (batch.hpp). Not on the legacy default stream, nor during a capture.
  void copy_from(const Buffer& source, const Stream& stream, const CopyOptions& options) const;
  void copy_to(const Buffer& destination, const Stream& stream, const CopyOptions& options) const {
    destination.copy_from(*this, stream, options);
  }

  // Sharing between processes (ipc.hpp). The descriptor names the buffer, and does not keep it alive.
  IpcBufferDescriptor ipc_descriptor() const;
  // `pool` is the mapping of the exporter's. The buffer stays for the work on `stream`, as with record_use().
  static Buffer from_ipc_descriptor(const MemoryPool& pool, const IpcBufferDescriptor& descriptor,
                                    const Stream& stream);
  // Whether it was imported.
  bool is_mapped() const;

  Argument as_argument() const;
  // Whether both are the same bytes.
  bool operator==(const Buffer& other) const;

 private:
  void copy_from_host(std::span<const std::byte> source, const Stream& stream) const;
  void copy_to_host(std::span<std::byte> destination, const Stream& stream) const;
  static Buffer within(CUdeviceptr address, std::size_t size, const Handle& owner);
};

}  // namespace tenure
