#include "tenure/device_properties.hpp"

#include "driver/api.hpp"

namespace tenure {
namespace {

int attribute_of(int device, CUdevice_attribute attribute) {
  // Every supported driver knows the attributes up to this one.
  constexpr CUdevice_attribute kLastCommon = CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID;
  int value = 0;
  const CUresult code = detail::cu::DeviceGetAttribute.attempt(&value, attribute, device);
  if (code == CUDA_ERROR_INVALID_VALUE && attribute > kLastCommon) return 0;
  detail::cu::DeviceGetAttribute.check(code);
  return value;
}

}  // namespace

#define TENURE_PROPERTY(type, name, attribute)                                        \
  type DeviceProperties::name() const {                                               \
    return static_cast<type>(attribute_of(device_, CU_DEVICE_ATTRIBUTE_##attribute)); \
  }
#include "tenure/device_properties.def"
#undef TENURE_PROPERTY

}  // namespace tenure
