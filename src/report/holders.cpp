#include "report/holders.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/text.hpp"

namespace tenure::detail {

std::string printable(std::string_view text) {
  std::string shown;
  for (const unsigned char byte : text) {
    shown += byte < 0x20 || byte == 0x7f ? "\\x" + hex(0x100 + byte).substr(3) : std::string(1, byte);
  }
  return shown;
}

std::string as_html(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    // A notebook reads what is between dollar signs as a formula.
    const bool special = std::string_view("&<>\"'$").find(letter) != std::string_view::npos;
    escaped += special ? cat("&#", int{letter}, ";") : std::string(1, letter);
  }
  return escaped;
}

std::vector<HolderGroup> group_holders(const std::vector<ResourceInfo>& resources) {
  std::vector<HolderGroup> groups;
  std::map<std::pair<std::string_view, std::string_view>, std::size_t> indices;
  for (const ResourceInfo& info : resources) {
    if (info.bytes == 0) continue;
    const auto [entry, is_new] = indices.try_emplace({info.name, info.origin}, groups.size());
    if (is_new) groups.push_back({info.name, info.frames});
    ++groups[entry->second].count;
    groups[entry->second].bytes += info.bytes;
  }
  std::ranges::sort(groups, [](const HolderGroup& a, const HolderGroup& b) {
    return std::tie(b.bytes, a.name, a.frames) < std::tie(a.bytes, b.name, b.frames);
  });
  return groups;
}

}  // namespace tenure::detail
