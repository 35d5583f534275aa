// Virtual memory management. Reservations are the host's own addresses, kept inaccessible, so that host
// memory can be mapped into them.
#include "driver/memory/virtual.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "driver/memory/allocation.hpp"
#include "driver/memory/range_set.hpp"

namespace sim {
namespace {

constexpr std::size_t granularity = 2 << 20;
constexpr const char* file_name = "tenure-sim-memory";

void* map_nothing(std::uint64_t at, std::size_t size) {
  return mmap(reinterpret_cast<void*>(at), size, PROT_NONE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);
}

struct AddressSpace {
  std::uint64_t begin = 0;
  std::size_t size = 0;
  RangeSet available;
  std::map<std::uint64_t, std::size_t> reservations;
};

AddressSpace& opened_space() {
  auto& space = immortal<AddressSpace>();
  for (std::size_t size = std::size_t{1} << 38; !space.size; size /= 2) {
    require(size >= granularity, "the host has no addresses left", CUDA_ERROR_OUT_OF_MEMORY);
    const void* begin = map_nothing(0, size);
    if (begin == MAP_FAILED) continue;
    space.begin = address_of(begin);
    space.size = size;
    space.available.add(space.begin, size);
  }
  return space;
}

// A file, where there is one, ends with the properties, for importers. There a device has its index among the
// installed ones.
struct Physical : Object, Source {
  using Handle = CUmemGenericAllocationHandle;
  static constexpr Kind kind = Kind::physical_memory;

  ~Physical() override {
    if (charged) device_at(properties.location.id).used -= size;
  }

  bool on_host() const { return index_of(properties.location) == host_location; }

  void reclaim(const Allocation& mapping, Stream*) override {
    if (on_host()) map_nothing(mapping.begin, mapping.size);
    drop();
  }

  void drop() {
    if (--references == 0) close_handle(handle);
  }

  CUmemAllocationProp properties{};
  std::size_t size = 0;
  std::optional<SharedFile> file;
  std::shared_ptr<Storage> storage;
  std::size_t references = 1;  // Of the program and of mappings.
  std::size_t retained = 1;    // Of the program alone.
  bool charged = false;
};

void check_properties(const CUmemAllocationProp& properties) {
  require(properties.type == CU_MEM_ALLOCATION_TYPE_PINNED, "the type of allocation must be pinned");
  index_of(properties.location);
  require(properties.requestedHandleTypes <= CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ||
              (properties.requestedHandleTypes == CU_MEM_HANDLE_TYPE_FABRIC && settings().has_fabric),
          "the only handles are file descriptors", CUDA_ERROR_NOT_SUPPORTED);
  require(properties.location.type != CU_MEM_LOCATION_TYPE_HOST || !properties.requestedHandleTypes,
          "host memory can be shared only if it names a NUMA node");
}

// What a fabric handle holds. It leads to the memory only while the exporter has that.
struct FabricName {
  std::uint64_t process;
  std::uint64_t descriptor;
  std::uint64_t identity;
};

SharedFile open_through_fabric(const void* handle) {
  FabricName name{};
  std::memcpy(&name, &arg(static_cast<const CUmemFabricHandle*>(handle)), sizeof(name));
  const std::string path = text("/proc/", name.process, "/fd/", name.descriptor);
  require(SharedFile::is_named(path, file_name), "the handle is damaged, or its memory is gone");
  SharedFile file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  require(file.identity() == name.identity, "the exported memory is gone");
  return file;
}

bool is_granular(std::uint64_t value) { return value % granularity == 0; }

bool is_reserved(std::uint64_t address, std::size_t size) {
  const auto& reservations = immortal<AddressSpace>().reservations;
  for (std::uint64_t at = address; at - address < size;) {
    auto holder = reservations.upper_bound(at);
    if (holder == reservations.begin()) return false;
    --holder;
    if (at - holder->first >= holder->second) return false;
    at = holder->first + holder->second;
  }
  return true;
}

bool is_unmapped(std::uint64_t begin, std::uint64_t end) {
  for (auto found = first_allocation_in(begin, end); found; found = first_allocation_in(found->end(), end)) {
    if (!found->freed) return false;
    if (found->end() >= end) break;
  }
  return true;
}

std::shared_ptr<Allocation> mapping_at(std::uint64_t address) {
  auto mapping = live_allocation_at(address);
  if (!mapping || mapping->origin != Allocation::Origin::mapping) {
    fail(CUDA_ERROR_INVALID_VALUE, text("nothing is mapped at ", Hex{address}));
  }
  return mapping;
}

std::vector<std::shared_ptr<Allocation>> whole_mappings(std::uint64_t address, std::size_t size) {
  std::vector<std::shared_ptr<Allocation>> mappings{mapping_at(address)};
  while (mappings.back()->end() - address < size) mappings.push_back(mapping_at(mappings.back()->end()));
  require(mappings.front()->begin == address && mappings.back()->end() - address == size,
          "the range must be of whole mappings");
  return mappings;
}

}  // namespace

bool is_reserved_address(std::uint64_t address) {
  const auto& space = immortal<AddressSpace>();
  return address - space.begin < space.size;
}

}  // namespace sim

using namespace sim;

CUresult cuMemGetAllocationGranularity(size_t* result, const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags option) {
  return api([&] {
    index_of(arg(properties).location);
    require(option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED, "unknown option");
    arg(result) = granularity;
  });
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t size, size_t alignment, CUdeviceptr wish,
                             unsigned long long flags) {
  return api([&] {
    auto& result = arg(address);
    require(
        size > 0 && is_granular(size) && is_granular(wish) && !(alignment & (alignment - 1)) && flags == 0,
        "the size, alignment, address or flags are not valid");
    AddressSpace& space = opened_space();
    alignment = std::max(alignment, granularity);
    const bool granted = wish && wish % alignment == 0 && space.available.take_at(wish, size);
    const auto begin = granted ? std::optional<std::uint64_t>(wish) : space.available.take(size, alignment);
    require(begin.has_value(), "no addresses are left", CUDA_ERROR_OUT_OF_MEMORY);
    space.reservations[*begin] = size;
    result = *begin;
  });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
  return api([&] {
    auto& space = immortal<AddressSpace>();
    const auto found = space.reservations.find(address);
    require(found != space.reservations.end() && found->second == size, "the range is not one reservation");
    require(is_unmapped(address, address + size), "the range still has mappings");
    space.reservations.erase(found);
    space.available.add(address, size);
  });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size, const CUmemAllocationProp* properties,
                     unsigned long long flags) {
  return api([&] {
    auto& result = arg(handle);
    check_properties(arg(properties));
    require(size > 0 && is_granular(size) && flags == 0, "the size is not granular, or the flags are not 0");
    const auto physical = std::make_shared<Physical>();
    physical->properties = *properties;
    physical->size = size;
    if (physical->on_host()) {
      require(size <= host_memory_size(), "the host has too little memory", CUDA_ERROR_OUT_OF_MEMORY);
    } else {
      charge(device_at(properties->location.id), size);
      physical->charged = true;
    }
    if (physical->on_host() || properties->requestedHandleTypes) {
      physical->storage =
          std::make_shared<Storage>(physical->file.emplace(file_name, size + sizeof(*properties)));
      CUmemAllocationProp shared = *properties;
      if (!physical->on_host()) shared.location.id = settings().visible[shared.location.id];
      std::memcpy(physical->storage->data() + size, &shared, sizeof(shared));
    } else {
      physical->storage = std::make_shared<Storage>(size);
    }
    write_pattern(physical->storage->data(), size);
    result = publish(physical);
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return api([&] {
    const auto physical = lookup<Physical>(handle);
    if (physical->retained == 0) {
      report_and_fail(CUDA_ERROR_INVALID_VALUE, text("double free: cuMemRelease was given ", Hex{handle},
                                                     ", which only its mappings still hold"));
    }
    --physical->retained;
    physical->drop();
  });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
  return api([&] {
    auto& physical = static_cast<Physical&>(*mapping_at(address_of(address))->source);
    arg(handle) = physical.handle;
    ++physical.retained;
    ++physical.references;
  });
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties,
                                                CUmemGenericAllocationHandle handle) {
  return api([&] { arg(properties) = lookup<Physical>(handle)->properties; });
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
  return api([&] {
    const auto physical = lookup<Physical>(handle);
    require(is_granular(address) && is_granular(size) && size > 0 && flags == 0,
            "the range is not granular, or the flags are not 0");
    require(offset == 0 && size == physical->size, "only a whole allocation can be mapped",
            CUDA_ERROR_NOT_SUPPORTED);
    require(is_reserved(address, size) && is_unmapped(address, address + size),
            "the range is not reserved, or is already mapped");
    const bool on_host = physical->on_host();
    add_allocation({.origin = Allocation::Origin::mapping,
                    .place = on_host ? Allocation::Place::host : Allocation::Place::device,
                    .device = on_host ? 0 : physical->properties.location.id,
                    .begin = address,
                    .size = size,
                    .host = physical->storage->data(),
                    .storage = physical->storage,
                    .access = std::make_shared<Access>(),
                    .source = physical});
    ++physical->references;
  });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
  return api([&] {
    for (const auto& mapping : whole_mappings(address, size)) free_allocation(mapping, nullptr);
  });
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc* descriptions, size_t count) {
  return api([&] {
    require(count > 0, "no access was given");
    for (const auto& mapping : whole_mappings(address, size)) {
      const auto& physical = static_cast<const Physical&>(*mapping->source);
      Access access = *mapping->access;
      grant(access, descriptions, count);
      require(physical.on_host() || !access[host_location], "the host cannot reach device memory",
              CUDA_ERROR_NOT_SUPPORTED);
      *mapping->access = access;
      if (!physical.on_host()) continue;
      const int protection = (mapping->allows(host_location, false) ? PROT_READ : PROT_NONE) |
                             (mapping->allows(host_location, true) ? PROT_WRITE : PROT_NONE);
      const void* mapped = mmap(reinterpret_cast<void*>(mapping->begin), mapping->size, protection,
                                MAP_SHARED | MAP_FIXED, physical.file->descriptor(), 0);
      require(mapped != MAP_FAILED, "the host could not map it", CUDA_ERROR_OUT_OF_MEMORY);
    }
  });
}

CUresult cuMemGetAccess(unsigned long long* flags, const CUmemLocation* location, CUdeviceptr address) {
  return api([&] { arg(flags) = (*mapping_at(address)->access)[index_of(arg(location))]; });
}

CUresult cuMemExportToShareableHandle(void* descriptor, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
  return api([&] {
    require(descriptor != nullptr, "there is no place for the handle");
    const auto physical = lookup<Physical>(handle);
    require(type && type == physical->properties.requestedHandleTypes && flags == 0,
            "the memory was not created for that type of handle");
    if (type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) {
      *static_cast<int*>(descriptor) = physical->file->duplicate();
      return;
    }
    const FabricName name{static_cast<std::uint64_t>(getpid()),
                          static_cast<std::uint64_t>(physical->file->descriptor()),
                          physical->file->identity()};
    std::memcpy(std::memset(descriptor, 0, sizeof(CUmemFabricHandle)), &name, sizeof(name));
  });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* descriptor,
                                        CUmemAllocationHandleType type) {
  return api([&] {
    auto& result = arg(handle);
    const bool is_fabric = type == CU_MEM_HANDLE_TYPE_FABRIC && settings().has_fabric;
    require(is_fabric || type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
            "the only handles are file descriptors");
    const auto physical = std::make_shared<Physical>();
    const SharedFile& file = physical->file.emplace(is_fabric ? open_through_fabric(descriptor)
                                                              : SharedFile::adopt(descriptor, file_name));
    require(file.size() > granularity, "the memory's file is damaged");
    physical->storage = std::make_shared<Storage>(file);
    physical->size = file.size() - sizeof(physical->properties);
    std::memcpy(&physical->properties, physical->storage->data() + physical->size,
                sizeof(physical->properties));
    if (CUmemLocation& location = physical->properties.location;
        location.type == CU_MEM_LOCATION_TYPE_DEVICE) {
      const std::vector<int>& visible = settings().visible;
      location.id = static_cast<int>(std::ranges::find(visible, location.id) - visible.begin());
    }
    check_properties(physical->properties);
    result = publish(physical);
  });
}
