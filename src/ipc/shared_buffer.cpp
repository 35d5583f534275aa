#include <map>
#include <mutex>

#include "base/text.hpp"
#include "ipc/lender.hpp"
#include "ipc/shared_pool.hpp"
#include "memory/virtual_chunks.hpp"
#include "stream/stream.hpp"
#include "tenure/ipc.hpp"

namespace tenure {

using namespace detail;

namespace {

// The driver gives all imports of an allocation one mapping, which the first free removes. So we import once,
// and count.
struct Imports {
  struct Entry {
    CUdeviceptr base = 0;
    Pool* pool = nullptr;  // Kept by each buffer that is counted.
    std::size_t count = 0;
  };

  std::mutex mutex;  // Held across the import and the free, so that neither overtakes the other.
  std::map<Token, Entry> by_object;
};

// It has no stream to be freed on: the exporter may reuse the memory as soon as the lease is gone, so all its
// work has to end first.
class ImportedBuffer final : public BufferImpl {
 public:
  ImportedBuffer(ContextState& context, const Name& name, Pool& pool, Resource& lease)
      : BufferImpl(&context, Release::driver, 0, name.size), descriptor(name), pool_(pool) {
    descriptor.ticket = 0;
    keep(lease);
    keep(pool);
  }

  std::string name() const override {
    const std::string given = BufferImpl::name();
    return given.empty() ? "imported" : given;
  }
  std::size_t bytes() const noexcept override { return size; }
  std::shared_ptr<MemoryResource> memory_resource() override { return pool_.facade(); }
  void set_deallocation_stream(const Stream& stream) override {
    record_unseen_use(*StreamImpl::resolve(stream), *this);
  }

  void map(CUmemPoolPtrExportData pointer) {
    auto& imports = immortal<Imports>();
    const DriverScope scope(context());
    const std::lock_guard lock(imports.mutex);
    auto entry = imports.by_object.find(descriptor.object);
    if (entry == imports.by_object.end()) {
      CUdeviceptr base = 0;
      cu::MemPoolImportPointer(&base, pool_.handle, &pointer);
      entry = imports.by_object.emplace(descriptor.object, Imports::Entry{base, &pool_}).first;
    }
    if (entry->second.pool != &pool_) keep(*entry->second.pool);
    ++entry->second.count;
    address = entry->second.base + descriptor.offset;
  }

  Name descriptor;

 private:
  void release() override {
    leave([&](CUdeviceptr base) {
      context()->free_idle_memory(base);
      context()->finish_frees();
    });
  }
  void release_without_context() override {
    const GilRelease gil_release;
    leave([](CUdeviceptr) {});
  }

  void leave(FunctionRef<void(CUdeviceptr)> unmap) {
    if (address == 0) return;
    auto& imports = immortal<Imports>();
    const std::lock_guard lock(imports.mutex);
    if (--imports.by_object.at(descriptor.object).count > 0) return;
    unmap(imports.by_object.extract(descriptor.object).mapped().base);
  }

  Pool& pool_;
};

Name name_of(const Buffer& handle) {
  const auto buffer = acquire<BufferImpl>(handle);
  BufferImpl& whole = buffer->whole();
  Name name;
  if (const auto* imported = dynamic_cast<ImportedBuffer*>(&whole)) {
    name = imported->descriptor;
  } else if (const auto* allocation = dynamic_cast<PoolAllocation*>(&whole);
             allocation && allocation->pool().shared) {
    name = offer(whole, Shared::buffer, &pool_file(allocation->pool()), [&](Terms& terms) {
      terms.size = whole.size;
      const DriverScope scope(whole.context());
      if (whole.size > 0) cu::MemPoolExportPointer(&terms.pointer, whole.address);
    });
  } else {
    throw Error(
        "this buffer's memory resource is not IPC-enabled: allocate it from a device or pinned pool with the "
        "option ipc_enabled. Virtual memory is shared whole, as a VirtualMemoryBuffer");
  }
  name.offset += buffer->address - whole.address;
  name.size = buffer->size;
  return name;
}

// Without a pool, it maps the one that comes with the lease.
Buffer import_buffer(std::string_view bytes, Hold<Pool> pool) {
  const Name name = decode(bytes, Shared::buffer);
  Grant grant = borrow(name);
  const Terms& terms = grant.terms;
  if (name.offset > terms.size || name.size > terms.size - name.offset) {
    throw std::invalid_argument(cat("this descriptor reaches past its allocation of ", terms.size, " bytes"));
  }
  if (const Uuid given = pool ? pool_file(*pool).uuid() : Uuid{}; given != Uuid{} && given != terms.pool) {
    throw_cuda_error(
        CUDA_ERROR_INVALID_VALUE, cu::MemPoolImportPointer.name(),
        cat("the buffer is of pool ", to_hex(terms.pool), ", and was given pool ", to_hex(given)));
  }
  if (grant.own)
    return to_handle<Buffer>(make_slice(static_cast<BufferImpl&>(*grant.own), name.offset, name.size));

  if (!pool) pool = pool_of(grant);
  if (pool->memory_kind.host_accessible == terms.place.on_device()) {
    throw std::invalid_argument(cat("the buffer is of ", terms.place.on_device() ? "device" : "host",
                                    " memory, and was given a ", pool->kind()));
  }
  const int device = terms.place.on_device() ? pool->memory_kind.device_id : ContextState::default_device();
  auto buffer = make<ImportedBuffer>(ContextState::on_device(device), name, *pool, *grant.lease);
  if (terms.size > 0) buffer->map(terms.pointer);
  return to_handle<Buffer>(std::move(buffer));
}

}  // namespace

std::size_t IpcBufferDescriptor::size() const { return decode(bytes(), Shared::buffer).size; }

IpcBufferDescriptor Buffer::ipc_descriptor() const { return IpcBufferDescriptor(encode(name_of(*this))); }

Buffer Buffer::from_ipc_descriptor(const MemoryPool& pool, const IpcBufferDescriptor& descriptor,
                                   const Stream& stream) {
  auto held = acquire<Pool>(pool);
  require_shared(*held);
  Buffer buffer = import_buffer(descriptor.bytes(), std::move(held));
  buffer.record_use(stream);
  return buffer;
}

bool Buffer::is_mapped() const {
  if (is_closed()) return false;
  const auto buffer = acquire<BufferImpl>(*this);
  return dynamic_cast<ImportedBuffer*>(&buffer->whole()) != nullptr || has_imported_chunks(buffer->whole());
}

std::string serialize(const Buffer& buffer) {
  const auto held = acquire<BufferImpl>(buffer);
  return encode_with_ticket(name_of(buffer));
}

template <>
Buffer deserialize(std::string_view bytes) {
  return import_buffer(bytes, {});
}

}  // namespace tenure
