#pragma once

#include <string>
#include <vector>

namespace tenure::detail {

// An origin is a list of lines, the innermost first. Each ends in a null byte, and so does the list, so as a
// C string it is the innermost line.
inline std::vector<std::string> frames_of(const char* origin) {
  std::vector<std::string> frames;
  for (; origin != nullptr && *origin != '\0'; origin += frames.back().size() + 1)
    frames.emplace_back(origin);
  return frames;
}

}  // namespace tenure::detail
