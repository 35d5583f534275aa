#include "memory/location.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "platform/numa.hpp"

namespace tenure {

Host::Host(int numa_id) : numa_id_(numa_id) {
  if (numa_id < 0) throw std::invalid_argument(detail::cat("numa_id must not be negative, got ", numa_id));
}

namespace detail {

CUmemLocation to_driver(const std::optional<Location>& location) {
  if (!location) return {CU_MEM_LOCATION_TYPE_NONE, 0};
  if (const auto* device = std::get_if<Device>(&*location))
    return {CU_MEM_LOCATION_TYPE_DEVICE, device->device_id()};
  const Host& host = std::get<Host>(*location);
  if (host.numa_id()) return {CU_MEM_LOCATION_TYPE_HOST_NUMA, *host.numa_id()};
  return {host.is_numa_current() ? CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT : CU_MEM_LOCATION_TYPE_HOST, 0};
}

std::optional<Location> from_driver(CUmemLocation location) {
  switch (location.type) {
    case CU_MEM_LOCATION_TYPE_DEVICE: return Device(location.id);
    case CU_MEM_LOCATION_TYPE_HOST: return Host();
    case CU_MEM_LOCATION_TYPE_HOST_NUMA: return Host(location.id);
    case CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT: return Host::numa_current();
    default: return std::nullopt;
  }
}

Host host_near(const Device& device) { return Host(std::max(device.properties().host_numa_id(), 0)); }

Host host_near_thread() { return Host(current_numa_node()); }

}  // namespace detail
}  // namespace tenure
