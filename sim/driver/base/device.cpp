#include "driver/base/device.hpp"

#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "driver/base/visible.hpp"

namespace sim {
namespace {

// A number, perhaps followed by K, M or G.
std::uint64_t setting(const char* name, std::uint64_t fallback, std::uint64_t least, std::uint64_t most,
                      std::string& problem) {
  const char* value = std::getenv(name);
  if (!value || !*value) return fallback;
  std::uint64_t number = 0;
  const auto [rest, error] = std::from_chars(value, value + std::strlen(value), number);
  const std::string_view unit = rest;
  const int shift = unit == "K" ? 10 : unit == "M" ? 20 : unit == "G" ? 30 : 0;
  if (error == std::errc{} && (shift || unit.empty()) && number <= most >> shift &&
      number << shift >= least) {
    return number << shift;
  }
  problem = text(name, " is '", value, "', not a number from ", least, " to ", most);
  return fallback;
}

struct Devices {
  Devices() {
    for (int ordinal = 0; ordinal < max_devices; ++ordinal) {
      all[ordinal].ordinal = ordinal;
      all[ordinal].peers = std::make_shared<Access>();
      (*all[ordinal].peers)[ordinal] = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    }
  }
  std::array<Device, max_devices> all;
};

void print(const std::string& finding) { std::fprintf(stderr, "tenure simulator: %s\n", finding.c_str()); }

}  // namespace

Settings::Settings()
    : version(setting("TENURE_SIM_DRIVER_VERSION", 13000, 11030, 13990, problem)),
      installed(setting("TENURE_SIM_DEVICES", 2, 0, max_devices, problem)),
      visible(visible_devices(installed)),
      devices(visible.size()),
      memory(setting("TENURE_SIM_MEMORY", std::uint64_t{4} << 30, 1 << 20, std::uint64_t{1} << 40, problem)),
      has_pools(setting("TENURE_SIM_POOLS", 1, 0, 1, problem) != 0),
      has_fabric(setting("TENURE_SIM_FABRIC", 0, 0, 1, problem) != 0) {
  const char* checks = std::getenv("TENURE_SIM_CHECK");
  if (!checks || !*checks) return;
  check_races = std::string_view(checks) == "races";
  if (!check_races) problem = text("TENURE_SIM_CHECK is '", checks, "', and the only check is 'races'");
}

int index_of(const CUmemLocation& location) {
  switch (location.type) {
    case CU_MEM_LOCATION_TYPE_DEVICE: return device_at(location.id).ordinal;
    case CU_MEM_LOCATION_TYPE_HOST_NUMA:
      require(location.id == 0, "the only NUMA node is 0");
      [[fallthrough]];
    case CU_MEM_LOCATION_TYPE_HOST:
    case CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT: return host_location;
    default: fail(CUDA_ERROR_INVALID_VALUE, "unknown type of location");
  }
}

void grant(Access& access, const CUmemAccessDesc* descriptions, std::size_t count) {
  require(descriptions || !count, "the access descriptions are null");
  Access changed = access;
  for (std::size_t i = 0; i < count; ++i) {
    const CUmemAccess_flags flags = descriptions[i].flags;
    require(flags <= CU_MEM_ACCESS_FLAGS_PROT_READ || flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
            "unknown access flags");
    changed[index_of(descriptions[i].location)] = flags;
  }
  access = changed;
}

void Device::raise(CUresult code, const std::string& detail) {
  if (fault) return;
  fault = {code, detail};
  halted.store(true);
}

void Device::reveal_fault() {
  fault_revealed = fault.has_value();
  check();
}

void Device::check() const {
  if (fault_revealed) fail(fault->code, fault->detail);
}

void Device::clear_fault() {
  fault.reset();
  fault_revealed = false;
  halted.store(false);
}

Device& device_at(int ordinal) {
  if (ordinal < 0 || ordinal >= settings().devices) {
    fail(CUDA_ERROR_INVALID_DEVICE, text("there is no device ", std::to_string(ordinal)));
  }
  return immortal<Devices>().all[ordinal];
}

void report(Device& device, const std::string& finding) {
  if (!device.fault) print(finding);
  device.raise(CUDA_ERROR_ILLEGAL_ADDRESS, finding);
}

void report_everywhere(const std::string& finding) {
  bool known = false;
  for (Device& device : immortal<Devices>().all) {
    if (device.live_contexts == 0) continue;
    known = known || device.fault;
    device.raise(CUDA_ERROR_ILLEGAL_ADDRESS, finding);
  }
  if (!known) print(finding);
}

void report_and_fail(CUresult code, const std::string& finding) {
  report_everywhere(finding);
  fail(code, finding);
}

}  // namespace sim
