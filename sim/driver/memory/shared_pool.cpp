// Pools that processes share. The whole arena is one file, which begins with a table of what is exported.
#include <cstring>

#include "driver/memory/pool.hpp"

namespace sim {
namespace {

constexpr const char* pool_file_name = "tenure-sim-pool";

struct Header {
  CUmemPoolProps properties;
  // The id of the allocation in each slot, or zero. Slot 0 is not used.
  std::array<std::atomic<std::uint64_t>, 1 << 20> exported;
};

struct ExportedPointer {
  std::uint64_t file;
  std::uint64_t slot;
  std::uint64_t id;
  std::uint64_t offset;
  std::uint64_t size;
};

Header& header_in(const Storage& storage) { return *reinterpret_cast<Header*>(storage.data()); }

class ExportingPool : public Pool {
 public:
  explicit ExportingPool(const CUmemPoolProps& properties)
      : Pool(properties), file(pool_file_name, reservation_step + capacity()) {
    open_arena(std::make_shared<Storage>(file), reservation_step);
    header_in(*arena_->storage).properties = properties;
  }

  ExportedPointer export_pointer(Allocation& allocation) {
    auto& exported = header_in(*arena_->storage).exported;
    if (!allocation.export_slot) {
      if (spare_slots_->empty()) {
        require(slots_ + 1 < exported.size(), "too many allocations are exported", CUDA_ERROR_OUT_OF_MEMORY);
        spare_slots_->push_back(++slots_);
      }
      allocation.export_slot = spare_slots_->back();
      spare_slots_->pop_back();
      exported[allocation.export_slot] = allocation.export_id = allocation.id;
    }
    return {file.identity(), allocation.export_slot, allocation.id, allocation.begin - arena_->base,
            allocation.size};
  }

  void reclaim(const Allocation& allocation, Stream* stream) override {
    Pool::reclaim(allocation, stream);
    if (!allocation.export_slot) return;
    const auto withdraw = [storage = arena_->storage, spare = spare_slots_, slot = allocation.export_slot] {
      header_in(*storage).exported[slot] = 0;
      spare->push_back(slot);
    };
    if (!stream) return withdraw();
    stream->enqueue({.finish = withdraw});
  }

  const SharedFile file;

 private:
  std::uint64_t slots_ = 0;
  std::shared_ptr<std::vector<std::uint64_t>> spare_slots_ = std::make_shared<std::vector<std::uint64_t>>();
};

// By file, so that all imports of an allocation share one mapping.
using ImportedArenas = std::map<std::uint64_t, std::weak_ptr<Arena>>;

class ImportedPool : public Pool {
 public:
  ImportedPool(std::shared_ptr<Storage> storage, std::uint64_t file)
      : Pool(header_in(*storage).properties), file_(file) {
    auto& arenas = immortal<ImportedArenas>();
    std::erase_if(arenas, [](const auto& entry) { return entry.second.expired(); });
    arena_ = arenas[file].lock();
    if (!arena_) arenas[file] = arena_ = std::make_shared<Arena>(std::move(storage), !on_device());
  }

  std::uint64_t import_pointer(const ExportedPointer& pointer) {
    const auto& exported = header_in(*arena_->storage).exported;
    const std::size_t size = arena_->storage->size();
    require(pointer.file == file_ && pointer.slot < exported.size() && pointer.offset >= reservation_step &&
                pointer.offset < size && pointer.size > 0 && pointer.size <= size - pointer.offset,
            "the data is damaged, or is for another pool");
    require(pointer.id && exported[pointer.slot] == pointer.id, "the exporter has freed the allocation");
    const auto known = live_allocation_at(arena_->base + pointer.offset);
    if (known && known->export_id == pointer.id) return known->begin;
    Allocation allocation = allocation_in_arena(pointer.offset, pointer.size, 0);
    allocation.export_slot = pointer.slot;
    allocation.export_id = pointer.id;
    return add_allocation(std::move(allocation))->begin;
  }

  std::uint64_t allocate(std::size_t, Stream&) override {
    fail(CUDA_ERROR_INVALID_VALUE, "an imported pool cannot allocate");
  }

  void reclaim(const Allocation&, Stream*) override {}

  bool revoked(const Allocation& allocation) const override {
    return header_in(*arena_->storage).exported[allocation.export_slot] != allocation.export_id;
  }

 private:
  std::uint64_t file_;
};

void check_handle_type(CUmemAllocationHandleType type, unsigned long long flags) {
  require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && flags == 0,
          "the only handles are file descriptors, and the flags must be 0");
}

}  // namespace

std::shared_ptr<Pool> make_shareable_pool(const CUmemPoolProps& properties) {
  return std::make_shared<ExportingPool>(properties);
}

}  // namespace sim

using namespace sim;

CUresult cuMemPoolExportToShareableHandle(void* descriptor, CUmemoryPool handle,
                                          CUmemAllocationHandleType type, unsigned long long flags) {
  return api([&] {
    auto& result = arg(static_cast<int*>(descriptor));
    check_handle_type(type, flags);
    const auto* pool = dynamic_cast<const ExportingPool*>(lookup<Pool>(handle).get());
    require(pool, "the pool was not created for sharing");
    result = pool->file.duplicate();
  });
}

CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool* handle, void* descriptor,
                                            CUmemAllocationHandleType type, unsigned long long flags) {
  return api([&] {
    auto& result = arg(handle);
    check_handle_type(type, flags);
    const SharedFile file = SharedFile::adopt(descriptor, pool_file_name);
    require(file.size() > reservation_step, "the pool's file is damaged");
    result = publish<Pool>(std::make_shared<ImportedPool>(std::make_shared<Storage>(file), file.identity()));
  });
}

CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData* data, CUdeviceptr address) {
  return api([&] {
    arg(data) = {};
    const auto allocation = live_allocation_at(address);
    auto* pool = allocation ? dynamic_cast<ExportingPool*>(allocation->source.get()) : nullptr;
    require(pool, "the address is not from a pool that was created for sharing");
    const ExportedPointer pointer = pool->export_pointer(*allocation);
    std::memcpy(data, &pointer, sizeof(pointer));
  });
}

CUresult cuMemPoolImportPointer(CUdeviceptr* address, CUmemoryPool handle, CUmemPoolPtrExportData* data) {
  return api([&] {
    auto& result = arg(address);
    const auto pool = std::dynamic_pointer_cast<ImportedPool>(lookup<Pool>(handle));
    require(pool != nullptr, "the pool is not an imported one");
    ExportedPointer pointer{};
    std::memcpy(&pointer, &arg(data), sizeof(pointer));
    result = pool->import_pointer(pointer);
  });
}
