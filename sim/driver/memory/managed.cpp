// Advice and prefetches. Managed memory never moves here, so they are only checked and remembered.
#include <algorithm>
#include <span>

#include "driver/graph/capture.hpp"
#include "driver/memory/checker.hpp"
#include "driver/memory/pool.hpp"
#include "driver/memory/transfer.hpp"
#include "driver/queue/context.hpp"

namespace sim {

struct Advice {
  static constexpr std::size_t page = 4096;
  struct Page {
    CUmemLocation preferred{};
    CUmemLocation prefetched{};
    std::uint16_t accessed_by = 0;  // A bit for each index of an Access.
    bool read_mostly = false;
  };
  std::vector<Page> pages;
};

namespace {

CUmemLocation definite(CUmemLocation location) {
  if (index_of(location) != host_location) return location;
  return {location.type == CU_MEM_LOCATION_TYPE_HOST ? location.type : CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};
}

CUmemLocation first_preference(const Allocation& allocation) {
  const auto* pool = dynamic_cast<const Pool*>(allocation.source.get());
  if (!pool || pool->properties.location.type == CU_MEM_LOCATION_TYPE_NONE) return {};
  return definite(pool->properties.location);
}

std::span<Advice::Page> pages_of(std::uint64_t address, std::size_t size) {
  const auto allocation = live_allocation_at(address);
  require(allocation && allocation->place == Allocation::Place::managed && size > 0 &&
              size <= allocation->end() - address,
          "the range is not within managed memory");
  const std::uint64_t first = allocation->begin / Advice::page;
  if (!allocation->advice) {
    allocation->advice = std::make_shared<Advice>();
    allocation->advice->pages.resize((allocation->end() - 1) / Advice::page - first + 1,
                                     {.preferred = first_preference(*allocation)});
  }
  const auto begin = allocation->advice->pages.begin();
  return {begin + (address / Advice::page - first),
          begin + ((address + size - 1) / Advice::page - first + 1)};
}

int ordinal_of(const CUmemLocation& location) {
  if (location.type == CU_MEM_LOCATION_TYPE_DEVICE) return location.id;
  return location.type == CU_MEM_LOCATION_TYPE_INVALID ? CU_DEVICE_INVALID : CU_DEVICE_CPU;
}

// Invalid where the pages differ.
CUmemLocation common(std::span<const Advice::Page> pages, CUmemLocation Advice::Page::* which) {
  const CUmemLocation first = pages.front().*which;
  for (const Advice::Page& page : pages) {
    if ((page.*which).type != first.type || (page.*which).id != first.id) return {};
  }
  return first;
}

int id_of(const CUmemLocation& location) {
  return location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA ? location.id : ordinal_of(location);
}

int single_value(CUmem_range_attribute name, std::span<const Advice::Page> pages) {
  const CUmemLocation preferred = common(pages, &Advice::Page::preferred);
  const CUmemLocation prefetched = common(pages, &Advice::Page::prefetched);
  switch (name) {
    case CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY:
      return std::all_of(pages.begin(), pages.end(),
                         [](const Advice::Page& page) { return page.read_mostly; });
    case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION: return ordinal_of(preferred);
    case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE: return preferred.type;
    case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID: return id_of(preferred);
    case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION: return ordinal_of(prefetched);
    case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE: return prefetched.type;
    case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID: return id_of(prefetched);
    default: fail(CUDA_ERROR_INVALID_VALUE, "unknown range attribute");
  }
}

void query(void* data, std::size_t size, CUmem_range_attribute name, std::span<const Advice::Page> pages) {
  const std::span values(&arg(static_cast<int*>(data)), size / sizeof(int));
  const bool list = name == CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY;
  require(size % sizeof(int) == 0 && (list ? size > 0 : values.size() == 1), "the result's size is wrong");
  if (!list) {
    values[0] = single_value(name, pages);
    return;
  }
  unsigned everywhere = ~0U;
  for (const Advice::Page& page : pages) everywhere &= page.accessed_by;
  std::fill(values.begin(), values.end(), CU_DEVICE_INVALID);
  auto next = values.begin();
  for (int location = 0; location <= host_location && next != values.end(); ++location) {
    if (everywhere >> location & 1) *next++ = location == host_location ? CU_DEVICE_CPU : location;
  }
}

// Counts as a use, and changes nothing.
class TouchTask : public Task {
 public:
  explicit TouchTask(std::uint64_t address) : address_(address) {}
  void run(Execution& execution) const override {
    reach(execution, {"a prefetch or discard", any_device}, address_, 1, false);
  }

 private:
  std::uint64_t address_;
};

struct Batch {
  const CUdeviceptr* addresses;
  const std::size_t* sizes;
  std::size_t count;
};

// Without locations it is a discard.
void prefetch(Stream& stream, const Batch& batch, const CUmemLocation* locations, const std::size_t* firsts,
              std::size_t groups) {
  for (std::size_t i = 0; i < batch.count; ++i) pages_of(batch.addresses[i], batch.sizes[i]);
  for (std::size_t group = 0; locations && group < groups; ++group) index_of(locations[group]);
  for (std::size_t i = 0, group = 0; i < batch.count; ++i) {
    if (group + 1 < groups && firsts[group + 1] == i) ++group;
    for (Advice::Page& page : pages_of(batch.addresses[i], batch.sizes[i])) {
      if (locations) page.prefetched = definite(locations[group]);
    }
    submit(stream, std::make_shared<TouchTask>(batch.addresses[i]));
  }
}

void prefetch_batch(CUstream handle, const Batch& batch, const CUmemLocation* locations,
                    const std::size_t* firsts, std::size_t groups, unsigned long long flags) {
  const auto stream = working_stream(handle);
  require(batch.addresses && batch.sizes && flags == 0, "a pointer argument is null, or the flags are not 0");
  check_batch(*stream, batch.count, firsts, groups);
  prefetch(*stream, batch, locations, firsts, groups);
}

constexpr std::size_t one_group = 0;

}  // namespace
}  // namespace sim

using namespace sim;

CUresult cuMemAdvise(CUdeviceptr address, size_t size, CUmem_advise advice, CUmemLocation location) {
  return api([&] {
    working_context();
    const bool by = advice == CU_MEM_ADVISE_SET_ACCESSED_BY || advice == CU_MEM_ADVISE_UNSET_ACCESSED_BY;
    require(!by || location.type <= CU_MEM_LOCATION_TYPE_HOST, "the location must be a device or the host");
    const auto pages = pages_of(address, size);
    require(live_allocation_at(address)->origin != Allocation::Origin::pool,
            "a pool's memory takes no advice", CUDA_ERROR_NOT_SUPPORTED);
    for (Advice::Page& page : pages) {
      switch (advice) {
        case CU_MEM_ADVISE_SET_READ_MOSTLY: page.read_mostly = true; break;
        case CU_MEM_ADVISE_UNSET_READ_MOSTLY: page.read_mostly = false; break;
        case CU_MEM_ADVISE_SET_PREFERRED_LOCATION: page.preferred = definite(location); break;
        case CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION: page.preferred = {}; break;
        case CU_MEM_ADVISE_SET_ACCESSED_BY: page.accessed_by |= 1U << index_of(location); break;
        case CU_MEM_ADVISE_UNSET_ACCESSED_BY: page.accessed_by &= ~(1U << index_of(location)); break;
        default: fail(CUDA_ERROR_INVALID_VALUE, "unknown advice");
      }
    }
  });
}

CUresult cuMemRangeGetAttribute(void* data, size_t data_size, CUmem_range_attribute name, CUdeviceptr address,
                                size_t size) {
  return api([&] { query(data, data_size, name, pages_of(address, size)); });
}

CUresult cuMemRangeGetAttributes(void** data, size_t* data_sizes, CUmem_range_attribute* names, size_t count,
                                 CUdeviceptr address, size_t size) {
  return api([&] {
    require(data && data_sizes && names, "a pointer argument is null");
    for (std::size_t i = 0; i < count; ++i) query(data[i], data_sizes[i], names[i], pages_of(address, size));
  });
}

CUresult cuMemPrefetchAsync(CUdeviceptr address, size_t size, CUmemLocation location, unsigned flags,
                            CUstream handle) {
  return api([&] {
    const auto stream = working_stream(handle);
    require(flags == 0, "the flags must be 0");
    forbid_if_capturing(*stream);
    prefetch(*stream, {&address, &size, 1}, &location, &one_group, 1);
  });
}

CUresult cuMemPrefetchBatchAsync(CUdeviceptr* addresses, size_t* sizes, size_t count,
                                 CUmemLocation* locations, size_t* firsts, size_t groups,
                                 unsigned long long flags, CUstream stream) {
  return api(
      [&] { prefetch_batch(stream, {addresses, sizes, count}, &arg(locations), firsts, groups, flags); });
}

CUresult cuMemDiscardAndPrefetchBatchAsync(CUdeviceptr* addresses, size_t* sizes, size_t count,
                                           CUmemLocation* locations, size_t* firsts, size_t groups,
                                           unsigned long long flags, CUstream stream) {
  return cuMemPrefetchBatchAsync(addresses, sizes, count, locations, firsts, groups, flags, stream);
}

CUresult cuMemDiscardBatchAsync(CUdeviceptr* addresses, size_t* sizes, size_t count, unsigned long long flags,
                                CUstream stream) {
  return api([&] { prefetch_batch(stream, {addresses, sizes, count}, nullptr, &one_group, 1, flags); });
}

CUresult cuStreamAttachMemAsync(CUstream stream, CUdeviceptr address, size_t size, unsigned flags) {
  return api([&] {
    forbid_if_capturing(*working_stream(stream));
    require(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST || flags == CU_MEM_ATTACH_SINGLE,
            "unknown flags");
    pages_of(address, std::max<std::size_t>(size, 1));
  });
}
