#pragma once

#include <cstdint>
#include <span>

namespace tenure::detail {

// Fills up to 256 bytes with values that no other process can guess. Throws std::system_error if that fails.
void fill_random(std::span<std::uint8_t> bytes);

}  // namespace tenure::detail
