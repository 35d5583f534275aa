// Sharing pools, buffers and events with other processes of the same user on this machine. What is imported
// lives in its exporter until every importer has released it, exited or been killed.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tenure/event.hpp"
#include "tenure/memory_pool.hpp"
#include "tenure/virtual_memory.hpp"

namespace tenure {

// Bytes that name an object of another process, to be sent in any way. Whoever has them can import it. They
// are checked at the import.
class IpcDescriptor {
 public:
  explicit IpcDescriptor(std::string bytes) : bytes_(std::move(bytes)) {}
  const std::string& bytes() const noexcept { return bytes_; }
  bool operator==(const IpcDescriptor&) const = default;

 private:
  std::string bytes_;
};

class IpcBufferDescriptor : public IpcDescriptor {
 public:
  using IpcDescriptor::IpcDescriptor;
  // The buffer's.
  std::size_t size() const;
};

class IpcEventDescriptor : public IpcDescriptor {
 public:
  using IpcDescriptor::IpcDescriptor;
};

using FabricHandle = std::array<char, 64>;

// The chunks of physical memory behind a VirtualMemoryBuffer, in the order of their addresses. File
// descriptors keep the memory; send each with serialize(), or in your own way. Fabric handles are plain bytes
// that keep nothing, so the exporter must keep its buffer until the import.
class VirtualMemoryDescriptor {
 public:
  using Files = std::vector<IpcAllocationHandle>;
  using FabricHandles = std::vector<FabricHandle>;
  using Handles = std::variant<Files, FabricHandles>;

  // There is a size for each handle. `size` is the buffer's: at most their sum, which is the default.
  VirtualMemoryDescriptor(Handles handles, std::vector<std::size_t> sizes,
                          std::optional<std::size_t> size = {});

  VirtualMemoryHandleType handle_type() const noexcept {
    return std::holds_alternative<Files>(handles_) ? VirtualMemoryHandleType::posix_fd
                                                   : VirtualMemoryHandleType::fabric;
  }
  const Handles& handles() const noexcept { return handles_; }
  const std::vector<std::size_t>& sizes() const noexcept { return sizes_; }
  std::size_t size() const noexcept { return size_; }

 private:
  Handles handles_;
  std::vector<std::size_t> sizes_;
  std::size_t size_;
};

// Bytes from which another process gets the object, with no other step. They count as an importer until they
// are first deserialized, or the exporter closes the pool that they are of. From then on they are like a
// descriptor.
std::string serialize(const Buffer& buffer);
std::string serialize(const Event& event);
std::string serialize(const MemoryPool& pool);
std::string serialize(const IpcAllocationHandle& handle);

template <class T>
T deserialize(std::string_view bytes) = delete;
template <>
Buffer deserialize(std::string_view bytes);
template <>
Event deserialize(std::string_view bytes);
template <>
DeviceMemoryResource deserialize(std::string_view bytes);
template <>
PinnedMemoryResource deserialize(std::string_view bytes);
template <>
IpcAllocationHandle deserialize(std::string_view bytes);

}  // namespace tenure
