// Decompresses with the system's libraries. Each is loaded when it is first needed, so neither the build nor
// a program without compressed code depends on it.
#pragma once

#include "driver/base/api.hpp"

namespace sim {

enum class Compression { lz4, zstd };

std::string decompress(Compression compression, std::string_view data, std::uint64_t original_size);

}  // namespace sim
