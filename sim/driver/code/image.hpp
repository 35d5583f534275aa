#pragma once

#include "driver/base/api.hpp"
#include "ptx/engine.hpp"

namespace sim {

// Decodes PTX, or the PTX that a binary holds or was given. Lets go of the lock meanwhile.
std::shared_ptr<const ptx::Module> load_image(const void* image);

std::string read_image(const char* path);

}  // namespace sim
