// Pinned and managed memory from the calls that came before pools. It is usable at once, and its free waits
// for the whole device.
#include <algorithm>
#include <bit>

#include "lifetime/reaper.hpp"
#include "memory/allocator.hpp"
#include "memory/pressure.hpp"
#include "tenure/managed_memory.hpp"

namespace tenure {

using namespace detail;

namespace {

// The bytes of each kind that have not gone back to the system.
using Total = std::atomic<std::size_t>;
constinit Total g_pinned_bytes{0};
constinit Total g_managed_bytes{0};

class LegacyAllocation : public OwnedBuffer {
 public:
  std::shared_ptr<MemoryResource> memory_resource() final {
    return static_cast<Allocator&>(source()).facade();
  }

 protected:
  LegacyAllocation(ContextState& context, CUdeviceptr address, std::size_t size, Allocator& allocator,
                   Total& total)
      : OwnedBuffer(&context, address != 0 ? Release::stalling : Release::driver, address, size, allocator,
                    peek<StreamImpl>(Stream::legacy_default())),
        total_(total) {
    total_.fetch_add(size, std::memory_order_relaxed);
  }

 private:
  virtual void free() = 0;
  virtual CacheKey cache_key() const noexcept { return {}; }

  void release() final {
    release_without_context();
    if (address != 0) free();
  }
  void release_without_context() final { total_.fetch_sub(bytes(), std::memory_order_relaxed); }
  bool try_cache() noexcept final {
    if (address == 0) return false;
    mark_cached(*this, nullptr, true);
    return Cache::stalling().try_put(*this, cache_key());
  }

  Total& total_;
};

template <class Public, class Allocation>
class LegacyAllocator : public Allocator {
 public:
  Hold<BufferImpl> adopt(CUdeviceptr address, std::size_t size, const Stream& /*stream*/) final {
    return make<Allocation>(ContextState::any(), address, size, *this);
  }

  std::shared_ptr<MemoryResource> facade() final {
    auto resource = std::make_shared<Public>();
    Access::attach(*resource, *this);
    return resource;
  }

 protected:
  explicit LegacyAllocator(MemoryKind memory_kind)
      : Allocator(Release::plain, Visibility::unlisted, memory_kind) {}
};

// Sizes within a quarter of each other share blocks.
CacheKey size_class(std::size_t size) {
  const int dropped = std::max<int>(static_cast<int>(std::bit_width(size)), 3) - 3;
  return {&g_pinned_bytes, size >> dropped << dropped};
}

class PinnedAllocation final : public LegacyAllocation {
 public:
  PinnedAllocation(ContextState& context, CUdeviceptr address, std::size_t size, Allocator& allocator)
      : LegacyAllocation(context, address, size, allocator, g_pinned_bytes) {}

  void leave_cache(Allocator& allocator, std::size_t new_size) {
    size = new_size;
    mark_cached(*this, nullptr, false);
    if (&source() != &allocator) (void)replace_source(allocator);
  }

 private:
  void free() override { cu::MemFreeHost(reinterpret_cast<void*>(address)); }
  CacheKey cache_key() const noexcept override { return size_class(bytes()); }
};

class PinnedAllocator final : public LegacyAllocator<LegacyPinnedMemoryResource, PinnedAllocation> {
 public:
  PinnedAllocator() : LegacyAllocator({.host_accessible = true}) {}
  const char* kind() const noexcept override { return "LegacyPinnedMemoryResource"; }

  Hold<BufferImpl> allocate(std::size_t size, const Stream& stream) override {
    if (stream.is_closed()) peek<StreamImpl>(stream).throw_closed();
    if (auto block = reuse(size)) return block;
    Reaper::get().release_in_passing();
    do {
      if (auto block = reuse(size)) return block;
    } while (wait_for_host_memory(g_pinned_bytes.load(), size));
    Cache::stalling().trim();

    ContextState& context = ContextState::any();
    void* pointer = nullptr;
    allocate_patiently({cu::MemAllocHost, context, size, host_memory()}, [&] {
      if (size == 0) return;
      if (size > host_memory()) cu::MemAllocHost.check(CUDA_ERROR_OUT_OF_MEMORY);
      const DriverScope scope(&context);
      cu::MemAllocHost(&pointer, size);
    });
    return make<PinnedAllocation>(context, reinterpret_cast<CUdeviceptr>(pointer), size, *this);
  }

 private:
  Hold<BufferImpl> reuse(std::size_t size) {
    while (Hold<Resource> cached = Cache::stalling().take(size_class(size), size)) {
      auto block = Hold<PinnedAllocation>::adopt(static_cast<PinnedAllocation*>(cached.leak()));
      if (block->context()->alive()) {
        block->leave_cache(*this, size);
        return block;
      }
    }
    return {};
  }
};

// It has no key in the cache, where it only waits to be freed: its next user would inherit its advice.
class ManagedAllocation final : public LegacyAllocation {
 public:
  ManagedAllocation(ContextState& context, CUdeviceptr address, std::size_t size, Allocator& allocator)
      : LegacyAllocation(context, address, size, allocator, g_managed_bytes) {}

 private:
  void free() override { cu::MemFree(address); }
};

class ManagedAllocator final : public LegacyAllocator<LegacyManagedMemoryResource, ManagedAllocation> {
 public:
  ManagedAllocator() : LegacyAllocator({.host_accessible = true, .managed = true}) {}
  const char* kind() const noexcept override { return "LegacyManagedMemoryResource"; }

  Hold<BufferImpl> allocate(std::size_t size, const Stream& stream) override {
    // Advice holds for whole pages, and the driver packs smaller requests into blocks of this size, which
    // outlast them.
    constexpr std::size_t kBlock = std::size_t{2} << 20;

    if (stream.is_closed()) peek<StreamImpl>(stream).throw_closed();
    Reaper::get().release_in_passing();
    while (wait_for_host_memory(g_managed_bytes.load(), size)) Cache::stalling().trim();
    Cache::stalling().trim();

    ContextState& context = ContextState::any();
    CUdeviceptr address = 0;
    allocate_patiently({cu::MemAllocManaged, context, size}, [&] {
      if (size == 0) return;
      const DriverScope scope(&context);
      cu::MemAllocManaged(&address, std::max(size, kBlock), CU_MEM_ATTACH_GLOBAL);
    });
    return make<ManagedAllocation>(context, address, size, *this);
  }
};

}  // namespace

LegacyPinnedMemoryResource::LegacyPinnedMemoryResource() { Access::adopt(*this, make<PinnedAllocator>()); }
LegacyManagedMemoryResource::LegacyManagedMemoryResource() { Access::adopt(*this, make<ManagedAllocator>()); }

}  // namespace tenure
