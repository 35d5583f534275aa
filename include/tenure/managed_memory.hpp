#pragma once

#include <optional>
#include <vector>

#include "tenure/location.hpp"
#include "tenure/memory_pool.hpp"

namespace tenure {

// A buffer of managed memory, with the driver's advice on where its pages go. A pool's memory takes none.
class ManagedBuffer : public Buffer {
 public:
  ManagedBuffer() = default;
  // Another handle to the same buffer. The calls below refuse one whose memory is not managed.
  explicit ManagedBuffer(Buffer buffer) : Buffer(std::move(buffer)) {}

  // Whether each reader gets a copy of the pages.
  bool read_mostly() const;
  void set_read_mostly(bool value) const;
  std::optional<Location> preferred_location() const;
  void set_preferred_location(const std::optional<Location>& location) const;
  // Where the latest prefetch was to take the pages. Empty unless that is the same for all of them.
  std::optional<Location> last_prefetch_location() const;
  // Who has the pages mapped wherever they are: devices, and Host() without a node.
  std::vector<Location> accessed_by() const;
  void set_accessed_by(const std::vector<Location>& locations) const;

  // None of these can be captured, and a discard cannot go to the legacy default stream.
  void prefetch(const Location& location, const Stream& stream) const;
  // Gives up the contents, so that they need not be moved.
  void discard(const Stream& stream) const;
  void discard_prefetch(const Location& location, const Stream& stream) const;
};

struct ManagedMemoryResourceOptions {
  std::optional<Location> preferred_location;
};

// Memory that moves between the host and the devices as they touch it. Needs a CUDA 13 driver, which refuses
// advice on it: for that, there is LegacyManagedMemoryResource.
class ManagedMemoryResource : public MemoryPool {
 public:
  // The driver's own pool, which other libraries share.
  ManagedMemoryResource();
  // A new pool.
  explicit ManagedMemoryResource(const ManagedMemoryResourceOptions& options);
  explicit ManagedMemoryResource(detail::Empty /*tag*/) {}

  std::optional<Location> preferred_location() const;
};

// Managed memory from cuMemAllocManaged, in the current context. Freeing it would wait for the whole device,
// so the free of a dropped buffer is put off as that of pinned memory is. It is never reused, since it would
// keep its advice.
class LegacyManagedMemoryResource : public BuiltinMemoryResource {
 public:
  LegacyManagedMemoryResource();

  using BuiltinMemoryResource::allocate;
  ManagedBuffer allocate(std::size_t size) { return ManagedBuffer(allocate(size, Stream::legacy_default())); }
};

}  // namespace tenure
