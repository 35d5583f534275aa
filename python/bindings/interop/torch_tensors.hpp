// Keeps the memory of torch's tensors safe under our work.
//
// Holding a tensor is not enough, since `x.data = y` and set_() give it another storage, and resizing a
// storage frees its memory at once. Only record_stream() holds off those. It also lets torch's allocator wait
// for our work when memory runs short. But it ignores memory that torch has not allocated, as from
// from_dlpack(). Such a storage cannot be resized, so there it is enough to hold the storage.
#pragma once

#include "bindings/base/errors.hpp"
#include "bindings/interop/attributes.hpp"
#include "bindings/interop/torch_calls.hpp"
#include "interop/consumer.hpp"

namespace tenure::python {

inline bool is_torch_tensor(nb::handle object) noexcept {
  return derives_from(object, "torch._C.TensorBase");
}

// Protects the tensors of one operation on a stream.
class TorchTensors {
 public:
  struct Place {
    CUdeviceptr address;
    int device;  // Negative for the host.
  };

  // Sees to it that the tensor's memory outlasts the consumer's work, and returns true. Returns false if the
  // work is captured and its graph has to hold the tensor. `current` is torch's current stream.
  bool protect(nb::handle tensor, Place place, CUstream current, detail::ArrayConsumer& consumer);

 private:
  const TorchStream* stream_ = nullptr;  // What record_stream() is given. It lasts for good.
};

}  // namespace tenure::python
