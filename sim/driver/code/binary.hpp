// Finds the PTX that a compiler left in a binary.
#pragma once

#include <cstring>

#include "driver/base/api.hpp"

namespace sim {

template <class Header>
Header header_of(const char* image) {
  Header header{};
  std::memcpy(&header, image, sizeof(header));
  return header;
}

bool is_elf(const char* image);
bool is_fat(const char* image);
// What a cubin or a fat binary says of its own size.
std::size_t size_of(const char* image);

// The fat binary's newest PTX that a device of this architecture can run. Empty where it holds no PTX at all.
std::string ptx_in_fatbin(std::string_view fatbin, int architecture);
// The copy of its PTX that a cubin has if it was compiled with line information. Empty without one.
std::string ptx_in_cubin(std::string_view cubin);

}  // namespace sim
