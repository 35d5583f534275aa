// The functions of NVIDIA's device runtime, cudadevrt, which has no PTX to link with.
#pragma once

#include <string_view>

namespace sim::ptx {

// PTX that defines the function, or nothing. Unlike a builtin, such a function can wait for other threads.
std::string_view device_runtime_definition(std::string_view name);
bool is_of_device_runtime(std::string_view name);

}  // namespace sim::ptx
