#pragma once

#include <vector>

#include "memory/allocator.hpp"
#include "memory/reuse.hpp"
#include "tenure/memory_pool.hpp"

namespace tenure::detail {

// One of the driver's pools. See Note [Reuse] for what becomes of a dropped block.
class Pool : public Allocator {
 public:
  enum class Origin : std::uint8_t {
    drivers,  // Permanent.
    created,
    mapped,  // Another process's.
  };

  Pool(Origin origin, const CUmemPoolProps& properties);
  // One record for each of the driver's own, so that its statistics know of every block that we cache.
  static Hold<Pool> of_driver(CUmemLocation location, CUmemAllocationType type);
  static Hold<Pool> create(const CUmemPoolProps& properties);
  // A pool of our own use, which no report lists.
  static Handle create_internal(const CUmemPoolProps& properties);

  const char* kind() const noexcept override;
  Hold<BufferImpl> allocate(std::size_t size, const Stream& stream) override;
  Hold<BufferImpl> adopt(CUdeviceptr address, std::size_t size, const Stream& stream) override;
  std::shared_ptr<MemoryResource> facade() override;
  // A handle of one of the three public classes. The caller holds the pool.
  template <class Public>
  Public as() {
    if constexpr (std::is_constructible_v<Public, Empty>) {
      Public resource{Empty{}};
      Access::attach(resource, *this);
      return resource;
    } else {
      return to_handle<Public>(*this);
    }
  }

  // The devices that can reach it, but for the one that it is on.
  std::vector<int> peers() const;
  void set_peers(const std::vector<int>& devices);
  // Gives this pool's blocks in every stream's cache back to the driver.
  void evict_blocks() noexcept;
  // Brings the statistics up to date after the driver has allocated from the pool.
  void note_growth(ContextState& context);
  // Runs as the user closes one of the pool's buffers, before that is released.
  virtual void on_buffer_closed() noexcept {}
  template <class Value>
  Value attribute(CUmemPool_attribute which) const {
    Value value{};
    const DriverScope scope;
    cu::MemPoolGetAttribute(handle, which, &value);
    return value;
  }

  const Origin origin;
  const CUmemLocation location;
  const bool shared;  // If so, it is a SharedPool.
  const bool caches_blocks;
  CUmemoryPool handle = nullptr;  // Fixed from the time that the user has the pool.
  BlockSource blocks;

 protected:
  // Makes the driver's pool.
  void create_handle(const CUmemPoolProps& properties);
  void set_first_access();
  void release() override;
  void on_last_handle() noexcept override { evict_blocks(); }

 private:
  Hold<BufferImpl> reuse(std::size_t size, StreamImpl& stream);
  Hold<BufferImpl> allocate_from_driver(std::size_t size, StreamImpl& stream);
  void keep_freed_memory() const;

  const std::size_t limit_;  // The most that it could ever hold, or zero.
  const bool has_max_size_;
};

// The properties of a pool of one's own.
CUmemPoolProps properties_of(const Device& device, const DeviceMemoryResourceOptions& options);
CUmemPoolProps properties_of(const PinnedMemoryResourceOptions& options);

class PoolAllocation final : public ReusableBuffer {
 public:
  PoolAllocation(CUdeviceptr address, std::size_t size, Pool& pool, StreamImpl& stream)
      : ReusableBuffer(stream.context(), Release::driver, address, size, pool, stream), pool_(pool) {}

  Pool& pool() const noexcept { return pool_; }
  std::shared_ptr<MemoryResource> memory_resource() override { return pool_.facade(); }
  Footprint footprint() const noexcept override { return {granted_bytes(), true}; }
  // Makes a block that has left a cache a buffer of `new_size` bytes on `target`.
  void move_to(StreamImpl& target, std::size_t new_size) noexcept;

 private:
  BlockSource& blocks() const noexcept override { return pool_.blocks; }
  Timeline* ordering_timeline() const noexcept override;
  // Returns the number of the last work on its stream that may use the dead block.
  std::uint64_t mark_last_use() noexcept;
  bool try_cache() noexcept override;
  std::optional<Use> try_release() override;
  std::optional<Use> try_free();
  void release_without_context() override { note_released(); }
  void on_last_handle() noexcept override {
    if (is_closed()) pool_.on_buffer_closed();
  }

  Pool& pool_;
};

}  // namespace tenure::detail
