// Note [Torch's functions]
// A launch has two questions for each tensor that DLPack cannot put: is_neg() and record_stream(). As Python
// methods they go through torch's argument parser and dispatcher, and for three tensors add half to the cost
// of a launch. The C++ functions behind them take a tenth of that, and torch's libraries export them.
//
// Those are no stable interface. So we call them only in the versions of torch whose types we know, and only
// once we have found the tensor's C++ object where we expect it. Everywhere else the methods do the same.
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

bool is_lazily_negated(nb::handle tensor);
// The tensor has to be on a device.
void record_stream(nb::handle tensor, const TorchStream& stream);

}  // namespace tenure::python
