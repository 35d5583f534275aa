#pragma once

#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

namespace tenure::detail {

// Whether TENURE_TRACE asks for the lines that made resources, and for a history of memory.
inline bool is_tracing() noexcept {
  static const bool on = [] {
    const char* setting = std::getenv("TENURE_TRACE");
    return setting != nullptr && *setting != '\0' && std::string_view(setting) != "0";
  }();
  return on;
}

// An origin is a list of lines, the innermost first. Each ends in a null byte, and so does the list, so as a
// C string it is the innermost line.
inline std::vector<std::string> frames_of(const char* origin) {
  std::vector<std::string> frames;
  for (; origin != nullptr && *origin != '\0'; origin += frames.back().size() + 1)
    frames.emplace_back(origin);
  return frames;
}

}  // namespace tenure::detail
