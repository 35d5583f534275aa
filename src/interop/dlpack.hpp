#pragma once

#include <dlpack.h>

#include "interop/layout.hpp"

static_assert(DLPACK_MAJOR_VERSION == 1 && DLPACK_MINOR_VERSION >= 3,
              "dlpack.h must be version 1.3 or later");

namespace tenure::detail {

inline CUdeviceptr address_of(const DLTensor& tensor) noexcept {
  return reinterpret_cast<CUdeviceptr>(tensor.data) + tensor.byte_offset;
}
inline Dimensions shape_of(const DLTensor& tensor) noexcept {
  return {tensor.shape, static_cast<std::size_t>(tensor.ndim)};
}
inline Dimensions strides_of(const DLTensor& tensor) noexcept {
  return {tensor.strides, tensor.strides != nullptr ? static_cast<std::size_t>(tensor.ndim) : 0};
}
// Throws for a kind of device that is not CUDA's or the host.
Residence residence_of(int device_type, int device_id);
// Returns the residence that an export will report. Throws if the memory cannot pass as being where `options`
// ask.
Residence exported_residence(const StridedView& view, const ExportOptions& options);

// These functions view a tensor that `owner` keeps valid. The caller sees to the tensor's deleter.
StridedView view_of(const DLManagedTensorVersioned& tensor, Owner owner);
StridedView view_of(const DLManagedTensor& tensor, Owner owner);

template <class Managed>
void call_deleter(Managed* tensor) noexcept {
  if (tensor->deleter != nullptr) tensor->deleter(tensor);
}

}  // namespace tenure::detail
