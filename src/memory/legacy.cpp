// Memory that is usable at once, and in no stream's order. A block is reused only once its work has ended.
// Its free waits for the whole device, but for pinned memory where the driver has pools for the host.
#include <algorithm>

#include "driver/library.hpp"
#include "lifetime/reaper.hpp"
#include "memory/budgets.hpp"
#include "memory/cache.hpp"
#include "memory/location.hpp"
#include "memory/pool_trim.hpp"
#include "memory/pressure.hpp"
#include "tenure/managed_memory.hpp"

namespace tenure {

using namespace detail;

namespace {

class LegacyAllocation : public ReusableBuffer {
 public:
  std::shared_ptr<MemoryResource> memory_resource() final {
    return static_cast<Allocator&>(source()).facade();
  }
  // The free cannot go into that stream's order, so what is on the stream has to be waited for.
  void set_deallocation_stream(const Stream& stream) final {
    record_unseen_use(*StreamImpl::resolve(stream), *this);
  }
  Footprint footprint() const noexcept override { return {granted_bytes()}; }

  void move_to(Allocator& allocator, std::size_t new_size) noexcept {
    leave_cache(new_size, nullptr);
    if (&source() != &allocator) (void)replace_source(allocator);
  }

 protected:
  LegacyAllocation(ContextState& context, CUdeviceptr address, std::size_t size, Allocator& allocator,
                   Release release = Release::stalling)
      : ReusableBuffer(&context, address != 0 ? release : Release::driver, address, size, allocator,
                       peek<StreamImpl>(Stream::legacy_default())) {}

 private:
  virtual void free() = 0;
  virtual CacheKey cache_key() const noexcept { return {&blocks()}; }

  void release() final {
    note_released();
    if (address != 0) free();
  }
  void release_without_context() final { note_released(); }
  bool try_cache() noexcept final {
    const bool stalls = release_policy() == Release::stalling;
    if (address == 0 || (is_closed() && !stalls)) return false;
    enter_cache(nullptr);
    return (stalls ? Cache::stalling() : Cache::unordered()).try_put(*this, cache_key());
  }
};

template <class Allocation>
Hold<BufferImpl> make_allocation(ContextState& context, CUdeviceptr address, std::size_t size,
                                 Allocator& allocator) {
  auto block = make<Allocation>(context, address, size, allocator);
  block->note_allocated(size);
  return block;
}

template <class Public>
class LegacyAllocator : public Allocator {
 public:
  std::shared_ptr<MemoryResource> facade() final {
    auto resource = std::make_shared<Public>();
    Access::attach(*resource, *this);
    return resource;
  }

 protected:
  explicit LegacyAllocator(MemoryKind memory_kind)
      : Allocator(Release::plain, Visibility::unlisted, memory_kind) {}

  Hold<BufferImpl> reuse(Cache cache, const BlockSource& blocks, const ContextState* context,
                         std::size_t size) {
    if (size == 0) return {};
    while (Hold<Resource> taken = cache.take({&blocks, context}, size, blocks.largest_fit(size)).block) {
      auto block = Hold<LegacyAllocation>::adopt(static_cast<LegacyAllocation*>(taken.leak()));
      if (block->context()->alive()) {
        block->move_to(*this, size);
        return block;
      }
    }
    return {};
  }
};

// The pool that pinned memory comes from, or null where the driver has none for the host. It takes its memory
// from the system in slabs, and neither a free nor a trim there waits for the device.
Pool* pinned_pool() {
  static Pool* const pool = []() -> Pool* {
    const auto has_pools = [](const Device& device) { return device.properties().memory_pools_supported(); };
    if (!Cache::is_reuse_enabled() || !std::ranges::all_of(Device::get_all_devices(), has_pools))
      return nullptr;
    try {
      PinnedMemoryResourceOptions options;
      // An older driver needs to be told a node.
      if (DriverLibrary::get().version() < 13000)
        options.numa_id = host_near(Device(ContextState::default_device())).numa_id();
      struct PermanentHandle {
        Handle handle;
      };
      Handle& handle = immortal<PermanentHandle>().handle;
      handle = Pool::create_internal(properties_of(options));
      return &peek<Pool>(handle);
    } catch (const CudaError&) {
      return nullptr;
    }
  }();
  return pool;
}

class PooledPinnedAllocation final : public LegacyAllocation {
 public:
  PooledPinnedAllocation(ContextState& context, CUdeviceptr address, std::size_t size, Allocator& allocator)
      : LegacyAllocation(context, address, size, allocator, Release::driver) {}
  Footprint footprint() const noexcept override { return {granted_bytes(), true}; }

 private:
  BlockSource& blocks() const noexcept override { return pinned_pool()->blocks; }
  void free() override {
    context()->free_idle_memory(address);
    note_free(*pinned_pool(), *context(), nullptr);
  }
};

constinit BlockSource g_pinned_blocks;

class PinnedAllocation final : public LegacyAllocation {
 public:
  PinnedAllocation(ContextState& context, CUdeviceptr address, std::size_t size, Allocator& allocator)
      : LegacyAllocation(context, address, size, allocator) {}

 private:
  BlockSource& blocks() const noexcept override { return g_pinned_blocks; }
  void free() override { cu::MemFreeHost(reinterpret_cast<void*>(address)); }
};

class PinnedAllocator final : public LegacyAllocator<LegacyPinnedMemoryResource> {
 public:
  PinnedAllocator() : LegacyAllocator({.host_accessible = true}) {}
  const char* kind() const noexcept override { return "LegacyPinnedMemoryResource"; }

  Hold<BufferImpl> adopt(CUdeviceptr address, std::size_t size, const Stream& /*stream*/) override {
    return make_allocation<PinnedAllocation>(ContextState::any(), address, size, *this);
  }

  Hold<BufferImpl> allocate(std::size_t size, const Stream& stream) override {
    if (stream.is_closed()) peek<StreamImpl>(stream).throw_closed();
    if (auto block = reuse_any(size)) return block;
    ContextState& context = ContextState::any();
    if (size == 0) return make_allocation<PinnedAllocation>(context, 0, 0, *this);
    Pool* const pool = find_pool();
    Reaper::get().release_in_passing();
    if (auto block = reuse_any(size)) return block;
    wait_for_parked_budget();
    do {
      if (auto block = reuse_any(size)) return block;
    } while (
        wait_for_host_memory(g_pinned_blocks.held() + (pool != nullptr ? pool->blocks.held() : 0), size));
    Cache::stalling().trim();
    if (pool != nullptr) pool->blocks.make_room({&pool->blocks}, size);

    Hold<BufferImpl> block;
    allocate_patiently({cu::MemAllocHost, context, size, host_memory()}, [&] {
      if (size > host_memory()) cu::MemAllocHost.check(CUDA_ERROR_OUT_OF_MEMORY);
      if (pool != nullptr) block = try_allocate_from(*pool, context, size);
      if (!block) block = allocate_outside_pool(context, size);
    });
    if (block->footprint().is_pooled) pool->note_growth(context);
    return block;
  }

 private:
  // Another thread may be creating the pool, inside the driver.
  static Pool* find_pool() {
    const GilRelease gil_release;
    Pool* const pool = pinned_pool();
    known_pool_.store(pool, std::memory_order_release);
    return pool;
  }

  Hold<BufferImpl> reuse_any(std::size_t size) {
    if (const Pool* pool = known_pool_.load(std::memory_order_acquire)) {
      if (auto block = reuse(Cache::unordered(), pool->blocks, nullptr, size)) return block;
    }
    return g_pinned_blocks.held() > 0 ? reuse(Cache::stalling(), g_pinned_blocks, nullptr, size)
                                      : Hold<BufferImpl>();
  }

  // The pool may be full long before the host is.
  Hold<BufferImpl> try_allocate_from(const Pool& pool, ContextState& context, std::size_t size) {
    const std::size_t capacity = pool.blocks.capacity_for({&pool.blocks}, size);
    CUdeviceptr address = 0;
    try {
      const DriverScope scope(&context);
      address = context.allocate_idle_memory(pool.handle, capacity);
    } catch (const CudaError& error) {
      if (error.code() != CUDA_ERROR_OUT_OF_MEMORY) throw;
      return {};
    }
    auto block = make<PooledPinnedAllocation>(context, address, size, *this);
    block->note_allocated(capacity);
    return block;
  }

  Hold<BufferImpl> allocate_outside_pool(ContextState& context, std::size_t size) {
    void* pointer = nullptr;
    {
      const DriverScope scope(&context);
      cu::MemAllocHost(&pointer, size);
    }
    return make_allocation<PinnedAllocation>(context, reinterpret_cast<CUdeviceptr>(pointer), size, *this);
  }

  static inline constinit std::atomic<const Pool*> known_pool_{nullptr};
};

// Advice holds for whole pages, and the driver packs smaller requests into blocks of this size, which outlast
// them.
constexpr std::size_t kLeastManaged = std::size_t{2} << 20;
constinit BlockSource g_managed_blocks;

class ManagedAllocation final : public LegacyAllocation {
 public:
  ManagedAllocation(ContextState& context, CUdeviceptr address, std::size_t size, Allocator& allocator)
      : LegacyAllocation(context, address, size, allocator) {}
  Footprint footprint() const noexcept override {
    return {(granted_bytes() + kLeastManaged - 1) / kLeastManaged * kLeastManaged};
  }

 private:
  BlockSource& blocks() const noexcept override { return g_managed_blocks; }
  void free() override { cu::MemFree(address); }
  // It only waits to be freed, since its next user would inherit its advice.
  CacheKey cache_key() const noexcept override { return {}; }
};

class ManagedAllocator final : public LegacyAllocator<LegacyManagedMemoryResource> {
 public:
  ManagedAllocator() : LegacyAllocator({.host_accessible = true, .managed = true}) {}
  const char* kind() const noexcept override { return "LegacyManagedMemoryResource"; }

  Hold<BufferImpl> adopt(CUdeviceptr address, std::size_t size, const Stream& /*stream*/) override {
    return make_allocation<ManagedAllocation>(ContextState::any(), address, size, *this);
  }

  Hold<BufferImpl> allocate(std::size_t size, const Stream& stream) override {
    if (stream.is_closed()) peek<StreamImpl>(stream).throw_closed();
    Reaper::get().release_in_passing();
    wait_for_parked_budget();
    while (wait_for_host_memory(g_managed_blocks.held(), size)) Cache::stalling().trim();
    Cache::stalling().trim();

    ContextState& context = ContextState::any();
    CUdeviceptr address = 0;
    allocate_patiently({cu::MemAllocManaged, context, size}, [&] {
      if (size == 0) return;
      const DriverScope scope(&context);
      cu::MemAllocManaged(&address, std::max(size, kLeastManaged), CU_MEM_ATTACH_GLOBAL);
    });
    return make_allocation<ManagedAllocation>(context, address, size, *this);
  }
};

constinit BlockSource g_device_blocks;

class DeviceAllocation final : public LegacyAllocation {
 public:
  DeviceAllocation(ContextState& context, CUdeviceptr address, std::size_t size, Allocator& allocator)
      : LegacyAllocation(context, address, size, allocator) {}

 private:
  BlockSource& blocks() const noexcept override { return g_device_blocks; }
  void free() override { cu::MemFree(address); }
  CacheKey cache_key() const noexcept override { return {&g_device_blocks, context()}; }
};

class DeviceAllocator final : public LegacyAllocator<LegacyDeviceMemoryResource> {
 public:
  explicit DeviceAllocator(const Device& device)
      : LegacyAllocator({.device_id = device.device_id()}), limit_(device.total_memory()) {}
  const char* kind() const noexcept override { return "LegacyDeviceMemoryResource"; }

  Hold<BufferImpl> adopt(CUdeviceptr address, std::size_t size, const Stream& /*stream*/) override {
    return make_allocation<DeviceAllocation>(ContextState::on_device(memory_kind.device_id), address, size,
                                             *this);
  }

  // It stands in for a pool, whose buffers outlast all that is on their stream when they are dropped.
  Hold<BufferImpl> allocate(std::size_t size, const Stream& stream) override {
    const auto target = StreamImpl::resolve(stream);
    Hold<BufferImpl> block = find_block(size);
    if (size > 0 && target->origin != StreamImpl::Origin::bare) record_unseen_use(*target, *block);
    return block;
  }

 private:
  Hold<BufferImpl> find_block(std::size_t size) {
    ContextState& context = ContextState::on_device(memory_kind.device_id);
    const auto reuse_any = [&] { return reuse(Cache::stalling(), g_device_blocks, &context, size); };
    if (auto block = reuse_any()) return block;
    Reaper::get().release_passed();
    wait_for_parked_budget();
    if (auto block = reuse_any()) return block;
    Cache::stalling().trim();

    CUdeviceptr address = 0;
    allocate_patiently({cu::MemAlloc, context, size, limit_}, [&] {
      if (size == 0) return;
      const DriverScope scope(&context);
      cu::MemAlloc(&address, size);
    });
    return make_allocation<DeviceAllocation>(context, address, size, *this);
  }

  const std::size_t limit_;
};

}  // namespace

LegacyPinnedMemoryResource::LegacyPinnedMemoryResource() { Access::adopt(*this, make<PinnedAllocator>()); }
LegacyManagedMemoryResource::LegacyManagedMemoryResource() { Access::adopt(*this, make<ManagedAllocator>()); }
LegacyDeviceMemoryResource::LegacyDeviceMemoryResource(const Device& device) {
  Access::adopt(*this, make<DeviceAllocator>(device));
}

}  // namespace tenure
