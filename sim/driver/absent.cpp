// Functions that release objects which the simulator cannot create. cuda.core refuses a driver without them.
#include "driver/base/api.hpp"

using namespace sim;

CUresult cuLinkDestroy(CUlinkState) {
  return api([] { fail(CUDA_ERROR_INVALID_HANDLE, "the simulator has no linker"); });
}
