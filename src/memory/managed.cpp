#include "memory/managed.hpp"

#include <algorithm>

#include "memory/location.hpp"
#include "memory/pool.hpp"
#include "tenure/batch.hpp"
#include "tenure/managed_memory.hpp"

namespace tenure {

using namespace detail;

namespace {

// A buffer's pages, for the length of a call. The driver refuses an empty range, which has no advice to keep.
class Pages {
 public:
  explicit Pages(const Buffer& buffer) : buffer_(checked(buffer)), scope_(&context_of(*buffer_)) {}

  void advise(CUmem_advise advice, const Location& location = Host()) const {
    if (buffer_->size == 0) return;
    const CUresult code = cu::MemAdvise.attempt(buffer_->address, buffer_->size, advice, to_driver(location));
    if (code == CUDA_ERROR_NOT_SUPPORTED) {
      throw_cuda_error(
          code, cu::MemAdvise.name(),
          "the driver takes no advice on the memory of a managed pool; allocate the buffer from a "
          "LegacyManagedMemoryResource, or give the pool a preferred_location when you create it");
    }
    cu::MemAdvise.check(code);
  }

  int attribute(CUmem_range_attribute which) const {
    int value = 0;
    read(which, {&value, 1});
    return value;
  }

  std::vector<Location> accessed_by() const {
    std::vector<int> ordinals(Device::get_all_devices().size() + 1, CU_DEVICE_INVALID);
    read(CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, ordinals);
    std::vector<Location> locations;
    for (const int ordinal : ordinals) {
      if (ordinal == CU_DEVICE_CPU) locations.emplace_back(Host());
      if (ordinal >= 0) locations.emplace_back(Device(ordinal));
    }
    return locations;
  }

 private:
  static Hold<BufferImpl> checked(const Buffer& buffer) {
    require_managed(buffer);
    return acquire<BufferImpl>(buffer);
  }

  static ContextState& context_of(BufferImpl& buffer) {
    ContextState* own = buffer.whole().context();
    return own != nullptr ? *own : ContextState::any();
  }

  void read(CUmem_range_attribute which, std::span<int> values) const {
    if (buffer_->size == 0) return;
    cu::MemRangeGetAttribute(values.data(), values.size_bytes(), which, buffer_->address, buffer_->size);
  }

  Hold<BufferImpl> buffer_;
  DriverScope scope_;
};

void require_concurrent_access() {
  if (Device(ContextState::default_device()).properties().concurrent_managed_access()) return;
  throw Error(
      "pools of managed memory need a device with concurrent_managed_access, which this system lacks");
}

}  // namespace

void detail::require_managed(const Buffer& buffer) {
  if (buffer.is_managed()) return;
  throw std::invalid_argument(
      "advice, prefetches and discards are for managed memory, and this buffer is not; allocate it from a "
      "LegacyManagedMemoryResource, or, if it needs no advice, a ManagedMemoryResource");
}

bool ManagedBuffer::read_mostly() const {
  return Pages(*this).attribute(CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY) != 0;
}

void ManagedBuffer::set_read_mostly(bool value) const {
  Pages(*this).advise(value ? CU_MEM_ADVISE_SET_READ_MOSTLY : CU_MEM_ADVISE_UNSET_READ_MOSTLY);
}

std::optional<Location> ManagedBuffer::preferred_location() const {
  const Pages pages(*this);
  return from_driver(
      {static_cast<CUmemLocationType>(pages.attribute(CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE)),
       pages.attribute(CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID)});
}

void ManagedBuffer::set_preferred_location(const std::optional<Location>& location) const {
  Pages(*this).advise(
      location ? CU_MEM_ADVISE_SET_PREFERRED_LOCATION : CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION,
      location.value_or(Host()));
}

std::optional<Location> ManagedBuffer::last_prefetch_location() const {
  const Pages pages(*this);
  return from_driver(
      {static_cast<CUmemLocationType>(pages.attribute(CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE)),
       pages.attribute(CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID)});
}

std::vector<Location> ManagedBuffer::accessed_by() const { return Pages(*this).accessed_by(); }

void ManagedBuffer::set_accessed_by(const std::vector<Location>& locations) const {
  for (const Location& location : locations) {
    if (const auto* host = std::get_if<Host>(&location); host != nullptr && *host != Host()) {
      throw std::invalid_argument("accessed_by takes devices and Host(), but no single NUMA node");
    }
  }
  const Pages pages(*this);
  const std::vector<Location> before = pages.accessed_by();
  for (const Location& location : before) {
    if (std::ranges::count(locations, location) == 0) pages.advise(CU_MEM_ADVISE_UNSET_ACCESSED_BY, location);
  }
  for (const Location& location : locations) {
    if (std::ranges::count(before, location) == 0) pages.advise(CU_MEM_ADVISE_SET_ACCESSED_BY, location);
  }
}

void ManagedBuffer::prefetch(const Location& location, const Stream& stream) const {
  prefetch_batch(stream, std::array<Buffer, 1>{*this}, {&location, 1});
}

void ManagedBuffer::discard(const Stream& stream) const {
  discard_batch(stream, std::array<Buffer, 1>{*this});
}

void ManagedBuffer::discard_prefetch(const Location& location, const Stream& stream) const {
  discard_prefetch_batch(stream, std::array<Buffer, 1>{*this}, {&location, 1});
}

ManagedMemoryResource::ManagedMemoryResource() {
  require_concurrent_access();
  Access::adopt(*this, Pool::of_driver(to_driver(std::nullopt), CU_MEM_ALLOCATION_TYPE_MANAGED));
}

ManagedMemoryResource::ManagedMemoryResource(const ManagedMemoryResourceOptions& options) {
  require_concurrent_access();
  const bool near_thread = options.preferred_location == Location(Host::numa_current());
  Access::adopt(
      *this,
      Pool::create({.allocType = CU_MEM_ALLOCATION_TYPE_MANAGED,
                    .location = to_driver(near_thread ? host_near_thread() : options.preferred_location)}));
}

std::optional<Location> ManagedMemoryResource::preferred_location() const {
  return from_driver(peek<Pool>(*this).location);
}

}  // namespace tenure
