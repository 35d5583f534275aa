// Note [Torch's functions]
// A launch needs three things of each tensor that DLPack does not offer: is_neg(), whether torch allocated
// its memory, and record_stream(). As Python methods, for three tensors, they double the cost of a launch.
// Torch's libraries export C++ functions for two of them, and the third is one word of the storage.
//
// Those are no stable interface. So we use them only in the versions of torch whose types we know, and only
// once we have found in the C++ objects the values that Python shows. Everywhere else the methods do the
// same.
#pragma once

#include <cstdint>

#include "bindings/base/errors.hpp"

namespace tenure::python {

// One of torch's objects for a stream, and the numbers by which torch's C++ knows that stream.
struct TorchStream {
  nb::handle object;
  std::int64_t id;
  int device;
};

nb::object storage_of(nb::handle tensor);
bool is_lazily_negated(nb::handle tensor);
// These two are for a tensor on a device. The first is false for memory that torch has only borrowed.
bool is_allocated_by_torch(nb::handle tensor);
void record_stream(nb::handle tensor, const TorchStream& stream);

}  // namespace tenure::python
