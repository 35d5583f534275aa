#include "tenure/virtual_memory.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <mutex>

#include "base/spin_lock.hpp"
#include "base/text.hpp"
#include "lifetime/reaper.hpp"
#include "memory/allocator.hpp"
#include "memory/location.hpp"
#include "memory/mapping.hpp"
#include "memory/pressure.hpp"
#include "memory/virtual_chunks.hpp"
#include "stream/stream.hpp"

namespace tenure {

using namespace detail;

namespace {

using Options = VirtualMemoryResourceOptions;
using Mappings = std::vector<Hold<Mapping>>;

// Addresses cost nothing, so a buffer gets more than it needs, to grow into.
constexpr std::size_t kRoomFactor = 8;
constexpr std::size_t kLeastRoom = std::size_t{128} << 20;

template <class Driver, std::size_t N, class Enum>
Driver translate(Enum value, const std::array<Driver, N>& values) {
  return values.at(static_cast<std::size_t>(value));
}

CUmemAccess_flags flags_of(VirtualMemoryAccessType access) {
  return translate(access, std::array{CU_MEM_ACCESS_FLAGS_PROT_READWRITE, CU_MEM_ACCESS_FLAGS_PROT_READ,
                                      CU_MEM_ACCESS_FLAGS_PROT_NONE});
}

Location location_of(const Device& device, const Options& options) {
  if (options.numa_id && options.location_type != VirtualMemoryLocationType::host_numa)
    throw std::invalid_argument("numa_id is only for the location_type 'host_numa'");
  switch (options.location_type) {
    case VirtualMemoryLocationType::host: return Host();
    case VirtualMemoryLocationType::host_numa:
      return options.numa_id ? Host(*options.numa_id) : host_near(device);
    case VirtualMemoryLocationType::host_numa_current: return host_near_thread();
    default: return device;
  }
}

// The options, checked and in the driver's terms.
class Recipe {
 public:
  Recipe(const Device& device, const Options& options) : options(options), device_(device.device_id()) {
    if (!device.properties().virtual_memory_management_supported()) {
      throw Error(cat("device ", device_, " does not support virtual memory management"));
    }
    if (options.gpu_direct_rdma && !device.properties().gpu_direct_rdma_supported()) {
      throw Error(cat("device ", device_, " does not support GPUDirect RDMA"));
    }
    if (options.addr_align != 0 && !std::has_single_bit(options.addr_align)) {
      throw std::invalid_argument(cat("addr_align must be a power of two, not ", options.addr_align));
    }
    properties_.type = translate(options.allocation_type,
                                 std::array{CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_ALLOCATION_TYPE_MANAGED});
    properties_.requestedHandleTypes =
        translate(options.handle_type,
                  std::array{CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, CU_MEM_HANDLE_TYPE_WIN32_KMT,
                             CU_MEM_HANDLE_TYPE_FABRIC, CU_MEM_HANDLE_TYPE_NONE});
    properties_.location = to_driver(location_of(device, options));
    properties_.allocFlags.gpuDirectRDMACapable = options.gpu_direct_rdma ? 1 : 0;
    granularity_ = translate(options.granularity, std::array{CU_MEM_ALLOC_GRANULARITY_MINIMUM,
                                                             CU_MEM_ALLOC_GRANULARITY_RECOMMENDED});

    access_.push_back({properties_.location, flags_of(options.self_access)});
    for (const int peer : options.peers) {
      if (peer == device_ && options.location_type == VirtualMemoryLocationType::device) continue;
      access_.push_back({to_driver(Device(peer)), flags_of(options.peer_access)});
    }
    std::erase_if(access_,
                  [](const CUmemAccessDesc& entry) { return entry.flags == CU_MEM_ACCESS_FLAGS_PROT_NONE; });
  }

  std::size_t granule(CUmemAllocationGranularity_flags which) const {
    std::size_t bytes = 0;
    const DriverScope scope;
    cu::MemGetAllocationGranularity(&bytes, &properties_, which);
    return bytes;
  }

  std::size_t round_up(std::size_t size) const {
    if (size > kLargestVirtualSize) {
      throw_cuda_error(CUDA_ERROR_OUT_OF_MEMORY, cu::MemAddressReserve.name(),
                       cat("out of memory: asked for ", byte_size(size), " (", size,
                           " bytes), which no address space has"));
    }
    const std::size_t unit = granule(granularity_);
    return (size + unit - 1) / unit * unit;
  }

  Hold<Chunk> chunk(std::size_t size) const { return Chunk::create(size, properties_, device_); }

  // Whoever chooses addresses gets no more than was asked for.
  Hold<Reservation> reserve(std::size_t size) const {
    Hold<Reservation> found;
    if (options.addr_hint == 0) found = Reservation::try_create(room_for(size), options.addr_align, 0);
    allocate_patiently({cu::MemAddressReserve, ContextState::on_device(device_), size}, [&] {
      if (!found) found = Reservation::try_create(size, options.addr_align, options.addr_hint);
      if (!found) cu::MemAddressReserve.check(CUDA_ERROR_OUT_OF_MEMORY);
    });
    return found;
  }

  // Empty where those addresses are taken.
  static Hold<Reservation> reserve_at(CUdeviceptr address, std::size_t size) {
    for (const std::size_t wanted : {room_for(size), size}) {
      auto found = Reservation::try_create(wanted, 0, address);
      if (found && found->address == address) return found;
    }
    return {};
  }

  void grant_access(CUdeviceptr begin, CUdeviceptr end) const {
    if (access_.empty() || begin == end) return;
    const DriverScope scope;
    cu::MemSetAccess(begin, end - begin, access_.data(), access_.size());
  }

  const Options options;

 private:
  static std::size_t room_for(std::size_t size) { return std::max(size * kRoomFactor, kLeastRoom); }

  int device_;
  CUmemAllocationProp properties_{};
  CUmemAllocationGranularity_flags granularity_;
  std::vector<CUmemAccessDesc> access_;
};

// Its release is that of its mappings, which no stream orders: they go once all its work has ended.
class VirtualBuffer final : public BufferImpl {
 public:
  VirtualBuffer(Allocator& allocator, std::size_t size, const Mappings& first)
      : BufferImpl(nullptr, Release::plain, first.empty() ? 0 : first.front()->address, size),
        allocator(allocator) {
    keep(allocator);
    append(first, size);
  }

  std::size_t bytes() const noexcept override { return mapped_.load(); }
  Footprint footprint() const noexcept override { return {.bytes = bytes(), .is_parents = true}; }
  std::shared_ptr<MemoryResource> memory_resource() override { return allocator.facade(); }
  void set_deallocation_stream(const Stream& stream) override {
    record_unseen_use(*StreamImpl::resolve(stream), *this);
  }

  void append(const Mappings& more, std::size_t least_size) {
    const std::lock_guard lock(layout_mutex);
    if (least_size > size) size = least_size;
    for (const auto& mapping : more) {
      keep(*mapping);
      mappings.push_back(mapping.get());
      mapped_.fetch_add(mapping->size());
      if (mapping->chunk != nullptr && mapping->chunk->is_imported) has_imported_chunks.store(true);
    }
  }

  // The result lets one call grow the buffer. No mutex will do, since growing may collect garbage.
  auto claim() {
    if (claimed_.test_and_set()) throw Error("another call is modifying this buffer");
    return std::unique_ptr<std::atomic_flag, void (*)(std::atomic_flag*)>(
        &claimed_, [](std::atomic_flag* flag) { flag->clear(); });
  }

  Allocator& allocator;
  std::mutex layout_mutex;         // Guards `mappings` and `size` for an export, which needs no claim.
  std::vector<Mapping*> mappings;  // In the order of their addresses, without gaps.
  std::atomic<bool> has_imported_chunks{false};

 private:
  std::atomic_flag claimed_;
  std::atomic<std::size_t> mapped_{0};
};

// The mappings that take a buffer to `size` where it is. None if the addresses are taken.
Mappings extend(const VirtualBuffer& buffer, std::size_t size, const Recipe& recipe) {
  if (buffer.mappings.empty()) return {};
  const Mapping& last = *buffer.mappings.back();
  const CUdeviceptr end = buffer.address + size;
  const CUdeviceptr border = std::min(end, last.reservation.end());
  Hold<Reservation> next;
  if (border < end) {
    next = Recipe::reserve_at(border, end - border);
    if (!next) return {};
  }
  Mappings more;
  if (last.end() < border)
    more.push_back(Mapping::create(last.reservation, last.end(), *recipe.chunk(border - last.end())));
  if (next) more.push_back(Mapping::create(*next, border, *recipe.chunk(end - border)));
  recipe.grant_access(last.end(), end);
  return more;
}

// Maps the chunks one after another, at a new address.
Mappings place(const Chunks& chunks, const Recipe& recipe) {
  if (chunks.empty()) return {};
  std::size_t size = 0;
  for (const auto& chunk : chunks) size += chunk->size;
  const auto reservation = recipe.reserve(size);
  Mappings mappings;
  for (const auto& chunk : chunks) {
    const CUdeviceptr address = mappings.empty() ? reservation->address : mappings.back()->end();
    mappings.push_back(Mapping::create(*reservation, address, *chunk));
  }
  recipe.grant_access(reservation->address, reservation->address + size);
  return mappings;
}

// The chunks of `old` and a new one after them, `size` bytes in all, at a new address.
Mappings lay_out(std::span<Mapping* const> old, std::size_t size, const Recipe& recipe) {
  Chunks chunks;
  for (const Mapping* mapping : old) {
    if (mapping->chunk == nullptr)
      throw Error("this buffer came from a handle, and there is no room after it to grow into");
    chunks.emplace_back(*mapping->chunk);
    size -= mapping->size();
  }
  chunks.push_back(recipe.chunk(size));
  return place(chunks, recipe);
}

class VirtualAllocator final : public Allocator {
 public:
  VirtualAllocator(const Device& device, const Options& options)
      : Allocator(Release::plain, Visibility::unlisted, memory_kind_of(device, options)),
        device(device),
        recipe_(std::make_shared<Recipe>(device, options)) {}

  const char* kind() const noexcept override { return "VirtualMemoryResource"; }

  Hold<BufferImpl> allocate(std::size_t size, const Stream& stream) override {
    if (stream.is_closed()) peek<StreamImpl>(stream).throw_closed();
    Reaper::get().release_in_passing();
    const auto current = recipe();
    size = current->round_up(size);
    return make<VirtualBuffer>(*this, size, size == 0 ? Mappings{} : lay_out({}, size, *current));
  }

  Hold<BufferImpl> adopt(CUdeviceptr address, std::size_t size, const Stream& /*stream*/) override {
    Mappings whole;
    if (address != 0) whole.push_back(make<Mapping>(*make<Reservation>(address, size), address, nullptr));
    return make<VirtualBuffer>(*this, size, whole);
  }

  std::shared_ptr<MemoryResource> facade() override {
    return std::make_shared<VirtualMemoryResource>(to_handle<VirtualMemoryResource>(*this));
  }

  std::shared_ptr<const Recipe> recipe() const {
    const std::lock_guard lock(recipe_lock_);
    return recipe_;
  }
  void set_recipe(std::shared_ptr<const Recipe> recipe) {
    const std::lock_guard lock(recipe_lock_);
    recipe_.swap(recipe);
  }

  const Device device;

 private:
  static MemoryKind memory_kind_of(const Device& device, const Options& options) {
    const bool on_device = options.location_type == VirtualMemoryLocationType::device;
    return {.device_id = on_device ? device.device_id() : -1,
            .device_accessible = on_device || !options.peers.empty(),
            .host_accessible = !on_device};
  }

  mutable SpinLock recipe_lock_;
  std::shared_ptr<const Recipe> recipe_;
};

Buffer grow(VirtualAllocator& allocator, const Buffer& handle, std::size_t size, const Recipe& recipe) {
  const auto held = acquire<BufferImpl>(handle);
  auto* buffer = dynamic_cast<VirtualBuffer*>(held.get());
  if (buffer == nullptr || &buffer->allocator != &allocator) {
    throw std::invalid_argument("only a whole buffer of this VirtualMemoryResource can be modified");
  }
  const auto claim = buffer->claim();
  const std::size_t mapped = buffer->bytes();
  Mappings more;
  if (size > mapped) {
    const std::size_t total = mapped + recipe.round_up(size - mapped);
    more = extend(*buffer, total, recipe);
    if (more.empty()) {
      auto moved =
          to_handle<Buffer>(make<VirtualBuffer>(allocator, size, lay_out(buffer->mappings, total, recipe)));
      // The memory now outlives the old buffer, which must not take the knowledge of its work with it.
      for (const Use use : buffer->uses()) peek<BufferImpl>(moved).stamp(use);
      Access::close_quietly(*buffer);
      return moved;
    }
  }
  if (&recipe != allocator.recipe().get()) recipe.grant_access(buffer->address, buffer->address + mapped);
  buffer->append(more, size);
  extend_address_range(*buffer);
  return handle;
}

}  // namespace

ChunkedMemory detail::chunks_of(BufferImpl& buffer) {
  auto* whole = dynamic_cast<VirtualBuffer*>(&buffer);
  if (whole == nullptr) throw std::invalid_argument("this is not a whole buffer of a VirtualMemoryResource");
  Chunks chunks;
  const std::lock_guard lock(whole->layout_mutex);
  for (const Mapping* mapping : whole->mappings) {
    if (mapping->chunk == nullptr) throw Error("this buffer came from a handle, so its memory is not known");
    chunks.emplace_back(*mapping->chunk);
  }
  return {std::move(chunks), whole->size};
}

bool detail::has_imported_chunks(const BufferImpl& buffer) noexcept {
  const auto* whole = dynamic_cast<const VirtualBuffer*>(&buffer);
  return whole != nullptr && whole->has_imported_chunks.load();
}

Buffer detail::map_chunks(const VirtualMemoryResource& resource, const Chunks& chunks, std::size_t size) {
  const auto allocator = acquire<VirtualAllocator>(resource);
  const auto recipe = allocator->recipe();
  for (const auto& chunk : chunks) {
    if (chunk->size % recipe->granule(CU_MEM_ALLOC_GRANULARITY_MINIMUM) != 0)
      throw std::invalid_argument(
          cat("a chunk cannot have ", chunk->size, " bytes, which the granularity does not divide"));
  }
  return to_handle<Buffer>(make<VirtualBuffer>(*allocator, size, place(chunks, *recipe)));
}

VirtualMemoryResource::VirtualMemoryResource(const Device& device, const Options& config) {
  Access::adopt(*this, make<VirtualAllocator>(device, config));
}

Options VirtualMemoryResource::config() const { return peek<VirtualAllocator>(*this).recipe()->options; }
Device VirtualMemoryResource::device() const { return peek<VirtualAllocator>(*this).device; }

bool VirtualMemoryResource::is_ipc_enabled() const {
  const VirtualMemoryHandleType type = config().handle_type;
  return device_id() >= 0 &&
         (type == VirtualMemoryHandleType::posix_fd || type == VirtualMemoryHandleType::fabric);
}

Buffer VirtualMemoryResource::modify_allocation(const Buffer& buffer, std::size_t new_size) const {
  const auto allocator = acquire<VirtualAllocator>(*this);
  return grow(*allocator, buffer, new_size, *allocator->recipe());
}

Buffer VirtualMemoryResource::modify_allocation(const Buffer& buffer, std::size_t new_size,
                                                const Options& config) const {
  const auto allocator = acquire<VirtualAllocator>(*this);
  if (config.location_type != allocator->recipe()->options.location_type) {
    throw std::invalid_argument("a buffer cannot grow into memory of another location_type");
  }
  const auto recipe = std::make_shared<Recipe>(allocator->device, config);
  Buffer grown = grow(*allocator, buffer, new_size, *recipe);
  allocator->set_recipe(recipe);
  return grown;
}

}  // namespace tenure
