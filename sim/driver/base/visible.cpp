#include "driver/base/visible.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <optional>

namespace sim {
namespace {

std::string uuid_text(int index) {
  std::string result = "GPU";
  const CUuuid uuid = uuid_of_installed(index);
  for (std::size_t i = 0; i < sizeof(uuid.bytes); ++i) {
    std::array<char, 4> digits{};
    const bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
    std::snprintf(digits.data(), digits.size(), "%s%02x", starts_group ? "-" : "", uuid.bytes[i] & 0xFF);
    result += digits.data();
  }
  return result;
}

// An entry is an index or a UUID.
std::optional<int> device_named(std::string_view entry, int installed) {
  entry.remove_prefix(std::min(entry.find_first_not_of(' '), entry.size()));
  for (int index = 0; index < installed; ++index) {
    if (entry == uuid_text(index)) return index;
  }
  int index = -1;
  std::from_chars(entry.begin(), entry.end(), index);
  return index >= 0 && index < installed ? std::optional(index) : std::nullopt;
}

// A job scheduler that hands out real GPUs by UUID says nothing about the simulated ones.
bool names_real_gpus(std::string_view list) {
  return list.starts_with("MIG-") ||
         (list.starts_with("GPU-") && !list.starts_with(uuid_text(0).substr(0, 12)));
}

}  // namespace

CUuuid uuid_of_installed(int index) {
  CUuuid uuid{};
  std::memcpy(uuid.bytes, "tenure-simulate", sizeof(uuid.bytes));
  uuid.bytes[15] = static_cast<char>(bus_of_installed(index));
  return uuid;
}

std::vector<int> visible_devices(int installed) {
  std::vector<int> visible;
  const char* value = std::getenv("CUDA_VISIBLE_DEVICES");
  if (!value || names_real_gpus(value)) {
    visible.resize(installed);
    std::iota(visible.begin(), visible.end(), 0);
    return visible;
  }
  // The list ends at the first entry that names no device, and a device that is named twice voids it.
  for (std::string_view rest = value; !rest.empty();) {
    const std::string_view entry = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(entry.size() + 1, rest.size()));
    const std::optional<int> index = device_named(entry, installed);
    if (!index) break;
    if (std::ranges::count(visible, *index) != 0) return {};
    visible.push_back(*index);
  }
  return visible;
}

}  // namespace sim
