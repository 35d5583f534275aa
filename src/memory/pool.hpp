#pragma once

#include <vector>

#include "memory/allocator.hpp"
#include "tenure/memory_pool.hpp"

namespace tenure::detail {

class PoolFile;

// One of the driver's pools. A dropped block waits in its stream's cache, where the next request of that size
// finds it.
class Pool final : public Allocator {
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
  static Hold<Pool> map(PoolFile& file);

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
  template <class Value>
  Value attribute(CUmemPool_attribute which) const {
    Value value{};
    const DriverScope scope;
    cu::MemPoolGetAttribute(handle, which, &value);
    return value;
  }

  const Origin origin;
  const CUmemLocation location;
  const bool shared;
  const bool caches_blocks;
  // These two are fixed from the time that there is a handle.
  CUmemoryPool handle = nullptr;
  PoolFile* file = nullptr;  // Kept, if the pool is shared.

 private:
  void release() override;
  void abandoned() noexcept override;
  void set_first_access();
  Hold<BufferImpl> reuse(std::size_t size, StreamImpl& stream);
  void keep_the_peak_true(std::size_t size);

  const std::size_t limit_;  // The most that it could ever hold, or zero.
};

class PoolAllocation : public OwnedBuffer {
 public:
  PoolAllocation(CUdeviceptr address, std::size_t size, Pool& pool, StreamImpl& stream)
      : OwnedBuffer(stream.home, kCallsDriver | (pool.memory_kind.host_accessible ? kHostReaches : 0),
                    address, size, pool, stream),
        pool(pool) {}

  std::shared_ptr<MemoryResource> memory_resource() override { return pool.facade(); }
  void leave_cache(StreamImpl& stream) noexcept;

  Pool& pool;

 protected:
  void release() override;
  Timeline* release_timeline() const noexcept override { return lasting_timeline(); }
  Cache* cache() noexcept override;
  CacheKey cache_key() const noexcept override { return {&pool, size}; }
  void entering_cache() noexcept override;
  void abandoned() noexcept override;

 private:
  bool marked_ = false;
};

}  // namespace tenure::detail
