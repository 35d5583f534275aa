// Words about who holds memory. Names are the user's text, so they are escaped wherever they are shown.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tenure/lifetime.hpp"

namespace tenure::detail {

// On one line, and harmless to a terminal.
std::string printable(std::string_view text);
std::string as_html(std::string_view text);

// The resources that have one name and were made at one line.
struct HolderGroup {
  std::string name;
  std::vector<std::string> frames;  // Those of the first.
  std::size_t count = 0;
  std::size_t bytes = 0;
};

// The groups of those that have bytes, the largest first.
std::vector<HolderGroup> group_holders(const std::vector<ResourceInfo>& resources);

}  // namespace tenure::detail
