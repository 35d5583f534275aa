#include "ipc/shared_pool.hpp"

#include <map>
#include <mutex>

#include "base/text.hpp"
#include "ipc/lender.hpp"
#include "memory/location.hpp"
#include "tenure/ipc.hpp"

namespace tenure {

using namespace detail;

namespace {

// Keeps none of them alive: a pool leaves as it is released.
struct Registry {
  std::mutex mutex;
  std::map<Uuid, Pool*> pools;
};

// The open pool with that UUID. If there is none, `candidate`, which is then registered.
Hold<Pool> registered(const Uuid& uuid, Pool* candidate = nullptr) {
  auto& registry = immortal<Registry>();
  const std::lock_guard lock(registry.mutex);
  const auto known = registry.pools.find(uuid);
  if (known != registry.pools.end() && !known->second->is_closed() && known->second->try_hold_alive()) {
    return Hold<Pool>::adopt(known->second);
  }
  if (candidate == nullptr) return {};
  if (uuid != Uuid{}) registry.pools[uuid] = candidate;
  return Hold<Pool>(*candidate);
}

// A pool that this process has created for sharing, or has mapped from another.
class SharedPool final : public Pool {
 public:
  using Pool::Pool;

  static Hold<Pool> create(const CUmemPoolProps& properties) {
    auto pool = make<SharedPool>(Origin::created, properties);
    pool->create_handle(properties);
    int descriptor = -1;
    {
      const DriverScope scope;
      cu::MemPoolExportToShareableHandle(&descriptor, pool->handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                         0);
    }
    File exported(descriptor);
    exported.set_close_on_exec();
    Uuid uuid = random_token();
    // These bits make it a UUID of version 4, as RFC 9562 has it.
    uuid[6] = (uuid[6] & 0x0f) | 0x40;
    uuid[8] = (uuid[8] & 0x3f) | 0x80;
    pool->keep_file(*make<PoolFile>(std::move(exported), PortableLocation(pool->location), uuid));
    registered(uuid, pool.get());
    return pool;
  }

  static Hold<Pool> map(PoolFile& file) {
    auto pool = make<SharedPool>(Origin::mapped,
                                 CUmemPoolProps{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                                .handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                                .location = file.place.here()});
    pool->keep_file(file);
    {
      const DriverScope scope;
      cu::MemPoolImportFromShareableHandle(&pool->handle,
                                           reinterpret_cast<void*>(std::intptr_t{file.descriptor()}),
                                           CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    }
    pool->set_first_access();
    return pool;
  }

  PoolFile& file() const noexcept { return *file_; }

 private:
  void keep_file(PoolFile& file) {
    keep(file);
    file_ = &file;
  }

  // With this, close() makes the release, and throws its failure, if the last importer has just gone.
  void on_buffer_closed() noexcept override { settle_leases(); }

  void on_last_handle() noexcept override {
    if (!is_closed()) return;
    give_up_tickets(*file_);
    settle_leases();
  }

  void release() override {
    if (file_ != nullptr) {
      auto& registry = immortal<Registry>();
      const Uuid uuid = file_->uuid();
      const std::lock_guard lock(registry.mutex);
      const auto known = registry.pools.find(uuid);
      if (known != registry.pools.end() && known->second == this) registry.pools.erase(known);
    }
    Pool::release();
  }

  PoolFile* file_ = nullptr;  // Null only if the pool could not be made.
};

Hold<Pool> create_pool(const CUmemPoolProps& properties) {
  require_cuda_usable();
  return properties.handleTypes != CU_MEM_HANDLE_TYPE_NONE ? SharedPool::create(properties)
                                                           : Pool::create(properties);
}

Hold<Pool> map_once(PoolFile& file) {
  const Uuid uuid = file.uuid();
  if (auto known = registered(uuid)) return known;
  return registered(uuid, SharedPool::map(file).get());
}

Hold<PoolFile> file_of(Grant& grant) {
  return make<PoolFile>(std::move(grant.file), grant.terms.place, grant.terms.pool);
}

// The host would crash on device memory that it took for its own.
template <class Public>
void require_kind(const PortableLocation& place) {
  if (place.on_device() == std::is_same_v<Public, DeviceMemoryResource>) return;
  throw std::invalid_argument(place.on_device() ? "this pool is of device memory: use DeviceMemoryResource"
                                                : "this pool is of host memory: use PinnedMemoryResource");
}

template <class Public>
Public as(const Hold<Pool>& pool) {
  require_kind<Public>(pool_file(*pool).place);
  return pool->as<Public>();
}

Hold<Pool> map_copy_of(int descriptor, const Location& location) {
  File copy = File::duplicate(descriptor);
  if (!copy) throw_system_error("the allocation handle");
  return SharedPool::map(*make<PoolFile>(std::move(copy), PortableLocation(to_driver(location)), Uuid{}));
}

Hold<Pool> register_pool(const MemoryPool& handle, const Uuid& uuid) {
  const auto pool = acquire<Pool>(handle);
  require_shared(*pool);
  if (auto known = registered(uuid)) return known;
  if (uuid == Uuid{}) throw std::invalid_argument("the nil UUID names no pool");
  if (!pool_file(*pool).take_uuid(uuid)) {
    throw std::invalid_argument(
        cat("this pool's UUID is ", to_hex(pool_file(*pool).uuid()), ", not ", to_hex(uuid)));
  }
  return registered(uuid, pool.get());
}

Hold<Pool> look_up(const Uuid& uuid) {
  require_cuda_usable();
  if (auto known = registered(uuid)) return known;
  throw Error(
      cat("memory resource ", to_hex(uuid), " was not found: no open pool is registered under that UUID"));
}

std::optional<Uuid> uuid_of(const PoolFile& file) {
  const Uuid uuid = file.uuid();
  return uuid == Uuid{} ? std::nullopt : std::optional(uuid);
}

Hold<Pool> deserialize_pool(std::string_view bytes) {
  Grant grant = borrow(decode(bytes, Shared::pool));
  return grant.own ? acquire_record(static_cast<Pool&>(*grant.own)) : pool_of(grant);
}

}  // namespace

DeviceMemoryResource::DeviceMemoryResource(const Device& device, const DeviceMemoryResourceOptions& options) {
  Access::adopt(*this, create_pool(properties_of(device, options)));
}

PinnedMemoryResource::PinnedMemoryResource(const PinnedMemoryResourceOptions& options) {
  Access::adopt(*this, create_pool(properties_of(options)));
}

PoolFile& detail::pool_file(const Pool& pool) { return static_cast<const SharedPool&>(pool).file(); }

void detail::require_shared(const Pool& pool) {
  if (!pool.shared)
    throw Error("this memory resource is not IPC-enabled: create it with the option ipc_enabled");
}

IpcAllocationHandle detail::handle_to(PoolFile& file) {
  return to_handle<IpcAllocationHandle>(make<Child<PoolFile>>("IPCAllocationHandle", file));
}

Hold<Pool> detail::pool_of(Grant& grant) { return map_once(*file_of(grant)); }

int IpcAllocationHandle::handle() const { return acquire<Child<PoolFile>>(*this)->parent.descriptor(); }
std::optional<Uuid> IpcAllocationHandle::uuid() const {
  return uuid_of(acquire<Child<PoolFile>>(*this)->parent);
}

bool MemoryPool::is_ipc_enabled() const { return peek<Pool>(*this).shared; }
bool MemoryPool::is_mapped() const { return peek<Pool>(*this).origin == Pool::Origin::mapped; }

std::optional<Uuid> MemoryPool::uuid() const {
  return is_ipc_enabled() ? uuid_of(pool_file(*acquire<Pool>(*this))) : std::nullopt;
}

IpcAllocationHandle MemoryPool::allocation_handle() const {
  const auto pool = acquire<Pool>(*this);
  require_shared(*pool);
  return handle_to(pool_file(*pool));
}

DeviceMemoryResource DeviceMemoryResource::from_allocation_handle(const Device& device,
                                                                  const IpcAllocationHandle& handle) {
  const auto held = acquire<Child<PoolFile>>(handle);
  require_kind<DeviceMemoryResource>(held->parent.place);
  if (const int actual = held->parent.place.here().id; actual != device.device_id()) {
    throw std::invalid_argument(cat("this pool is on device ", actual, ", not on device ", device.device_id(),
                                    ". Map it there, and set peer_accessible_by"));
  }
  return as<DeviceMemoryResource>(map_once(held->parent));
}

DeviceMemoryResource DeviceMemoryResource::from_allocation_handle(const Device& device, int file_descriptor) {
  return as<DeviceMemoryResource>(map_copy_of(file_descriptor, device));
}

DeviceMemoryResource DeviceMemoryResource::register_as(const Uuid& uuid) const {
  return as<DeviceMemoryResource>(register_pool(*this, uuid));
}

DeviceMemoryResource DeviceMemoryResource::from_registry(const Uuid& uuid) {
  return as<DeviceMemoryResource>(look_up(uuid));
}

PinnedMemoryResource PinnedMemoryResource::from_allocation_handle(const IpcAllocationHandle& handle) {
  return as<PinnedMemoryResource>(map_once(acquire<Child<PoolFile>>(handle)->parent));
}

PinnedMemoryResource PinnedMemoryResource::from_allocation_handle(int file_descriptor) {
  return as<PinnedMemoryResource>(map_copy_of(file_descriptor, Host()));
}

PinnedMemoryResource PinnedMemoryResource::register_as(const Uuid& uuid) const {
  return as<PinnedMemoryResource>(register_pool(*this, uuid));
}

PinnedMemoryResource PinnedMemoryResource::from_registry(const Uuid& uuid) {
  return as<PinnedMemoryResource>(look_up(uuid));
}

std::string serialize(const MemoryPool& pool) {
  const auto held = acquire<Pool>(pool);
  require_shared(*held);
  return encode_with_ticket(offer(*held, Shared::pool, &pool_file(*held), [](Terms&) {}));
}

std::string serialize(const IpcAllocationHandle& handle) {
  const auto held = acquire<Child<PoolFile>>(handle);
  return encode_with_ticket(offer(held->parent, Shared::pool_file, &held->parent, [](Terms&) {}));
}

template <>
DeviceMemoryResource deserialize(std::string_view bytes) {
  return as<DeviceMemoryResource>(deserialize_pool(bytes));
}

template <>
PinnedMemoryResource deserialize(std::string_view bytes) {
  return as<PinnedMemoryResource>(deserialize_pool(bytes));
}

template <>
IpcAllocationHandle deserialize(std::string_view bytes) {
  Grant grant = borrow(decode(bytes, Shared::pool_file));
  return handle_to(grant.own ? static_cast<PoolFile&>(*grant.own) : *file_of(grant));
}

}  // namespace tenure
