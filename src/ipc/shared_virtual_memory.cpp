// The driver counts every process's references to a chunk of virtual memory, so these imports need no lease.
#include "base/text.hpp"
#include "ipc/pool_file.hpp"
#include "ipc/shared_pool.hpp"
#include "memory/virtual_chunks.hpp"
#include "tenure/ipc.hpp"

namespace tenure {

using namespace detail;

namespace {

using Descriptor = VirtualMemoryDescriptor;

static_assert(sizeof(FabricHandle) == sizeof(CUmemFabricHandle));

IpcAllocationHandle own_chunk_file(File file) {
  return handle_to(*make<PoolFile>(std::move(file), PortableLocation(), Token{}));
}

void require_sharing(const VirtualMemoryResource& resource) {
  if (resource.is_ipc_enabled()) return;
  throw Error(
      "this VirtualMemoryResource is not IPC-enabled: it needs the location_type 'device', and the "
      "handle_type "
      "'posix_fd' or 'fabric'");
}

void export_chunk(const Chunk& chunk, Descriptor::Files& files) {
  int descriptor = -1;
  {
    const DriverScope scope;
    cu::MemExportToShareableHandle(&descriptor, chunk.handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
  }
  File file(descriptor);
  file.set_close_on_exec();
  files.push_back(own_chunk_file(std::move(file)));
}

void export_chunk(const Chunk& chunk, Descriptor::FabricHandles& handles) {
  const DriverScope scope;
  cu::MemExportToShareableHandle(handles.emplace_back().data(), chunk.handle, CU_MEM_HANDLE_TYPE_FABRIC, 0);
}

CUmemGenericAllocationHandle import_handle(const IpcAllocationHandle& file) {
  if (file.is_closed()) throw std::invalid_argument("a handle of this descriptor has been closed");
  const auto held = acquire<Child<PoolFile>>(file);
  CUmemGenericAllocationHandle handle = 0;
  const DriverScope scope;
  cu::MemImportFromShareableHandle(&handle, reinterpret_cast<void*>(std::intptr_t{held->parent.descriptor()}),
                                   CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  return handle;
}

CUmemGenericAllocationHandle import_handle(FabricHandle fabric) {
  CUmemGenericAllocationHandle handle = 0;
  const DriverScope scope;
  cu::MemImportFromShareableHandle(&handle, fabric.data(), CU_MEM_HANDLE_TYPE_FABRIC);
  return handle;
}

// A buffer tells kernels and other libraries where its memory is, so that has to be true.
void require_on_device(const Chunk& chunk, int device) {
  CUmemAllocationProp properties{};
  const DriverScope scope;
  cu::MemGetAllocationPropertiesFromHandle(&properties, chunk.handle);
  const CUmemLocation& location = properties.location;
  if (location.type == CU_MEM_LOCATION_TYPE_DEVICE && location.id == device) return;
  const std::string where =
      location.type == CU_MEM_LOCATION_TYPE_DEVICE ? cat("device ", location.id) : "the host";
  throw std::invalid_argument(cat("this memory is on ", where, ", and the resource is for device ", device,
                                  ". Import it where it is, and name other devices in the option peers"));
}

}  // namespace

IpcAllocationHandle IpcAllocationHandle::duplicate(int file_descriptor) {
  File copy = File::duplicate(file_descriptor);
  if (!copy) throw_system_error("the allocation handle");
  return own_chunk_file(std::move(copy));
}

VirtualMemoryDescriptor::VirtualMemoryDescriptor(Handles handles, std::vector<std::size_t> sizes,
                                                 std::optional<std::size_t> size)
    : handles_(std::move(handles)), sizes_(std::move(sizes)) {
  const std::size_t count = std::visit([](const auto& list) { return list.size(); }, handles_);
  if (count != sizes_.size())
    throw std::invalid_argument(cat("there are ", count, " handles, but ", sizes_.size(), " sizes"));
  std::size_t sum = 0;
  for (const std::size_t part : sizes_) {
    if (part == 0 || part > kLargestVirtualSize - sum)
      throw std::invalid_argument(cat("a chunk cannot have ", part, " bytes"));
    sum += part;
  }
  size_ = size.value_or(sum);
  if (size_ > sum)
    throw std::invalid_argument(cat("the size is ", size_, ", but the chunks have only ", sum, " bytes"));
}

VirtualMemoryDescriptor VirtualMemoryBuffer::ipc_descriptor() const {
  const auto buffer = acquire<BufferImpl>(*this);
  const auto [chunks, size] = chunks_of(*buffer);
  const auto resource = std::static_pointer_cast<VirtualMemoryResource>(buffer->memory_resource());
  require_sharing(*resource);
  if (has_imported_chunks(*buffer))
    throw Error("imported memory cannot be exported again: pass on the descriptor that it came from");
  Descriptor::Handles handles;
  if (resource->config().handle_type == VirtualMemoryHandleType::fabric)
    handles = Descriptor::FabricHandles();
  std::vector<std::size_t> sizes;
  for (const auto& chunk : chunks) {
    std::visit([&](auto& list) { export_chunk(*chunk, list); }, handles);
    sizes.push_back(chunk->size);
  }
  return {std::move(handles), std::move(sizes), size};
}

VirtualMemoryBuffer VirtualMemoryBuffer::from_ipc_descriptor(const VirtualMemoryResource& resource,
                                                             const VirtualMemoryDescriptor& descriptor) {
  require_sharing(resource);
  if (descriptor.handle_type() != resource.config().handle_type)
    throw std::invalid_argument("the descriptor and the resource have different handle types");
  Chunks chunks;
  for (std::size_t index = 0; index < descriptor.sizes().size(); ++index) {
    Chunk& chunk = *chunks.emplace_back(make<Chunk>(descriptor.sizes()[index]));
    chunk.is_imported = true;
    chunk.handle =
        std::visit([&](const auto& list) { return import_handle(list[index]); }, descriptor.handles());
    require_on_device(chunk, resource.device_id());
  }
  return VirtualMemoryBuffer(map_chunks(resource, chunks, descriptor.size()));
}

VirtualMemoryBuffer VirtualMemoryBuffer::from_ipc_descriptor(const VirtualMemoryResource& resource,
                                                             const VirtualMemoryDescriptor& descriptor,
                                                             const Stream& stream) {
  VirtualMemoryBuffer buffer = from_ipc_descriptor(resource, descriptor);
  buffer.record_use(stream);
  return buffer;
}

}  // namespace tenure
