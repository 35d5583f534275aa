// CUDA_VISIBLE_DEVICES, which chooses some of the simulated devices and numbers them anew.
#pragma once

#include "driver/base/api.hpp"

namespace sim {

// A device keeps its UUID and its bus, whichever ordinal it gets.
CUuuid uuid_of_installed(int index);
constexpr int bus_of_installed(int index) { return index + 1; }

// For each ordinal, the device's index among the `installed` ones.
std::vector<int> visible_devices(int installed);

}  // namespace sim
