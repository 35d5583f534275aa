#pragma once

#include <span>

#include "base/small_vector.hpp"
#include "bindings/interop/operands.hpp"
#include "tenure/argument.hpp"
#include "tenure/kernel.hpp"

namespace tenure::python {

// Python objects as a kernel's arguments. They point into those objects, which the caller keeps, and the
// resources of those that are arrays last as long as this object.
class KernelArguments {
 public:
  // For a node of a graph.
  KernelArguments(const Kernel& kernel, std::span<PyObject* const> objects) { convert(kernel, objects); }
  // For a launch on `stream`.
  KernelArguments(const Kernel& kernel, std::span<PyObject* const> objects, const Stream& stream)
      : arrays_(stream) {
    convert(kernel, objects);
  }
  operator std::span<const Argument>() const noexcept { return {arguments_.data(), arguments_.size()}; }

 private:
  void convert(const Kernel& kernel, std::span<PyObject* const> objects);

  Operands arrays_;
  detail::SmallVector<Argument, 32> arguments_;
};

// `operands` lasts until the launch has ended, for an object that may let go of its resource meanwhile.
void accept_as_argument(nb::handle type, Argument (*convert)(nb::handle object, Operands& operands));

// Lets kernels take objects of a bound class that has as_argument().
template <class T>
void accept_as_argument() {
  accept_as_argument(nb::type<T>(),
                     [](nb::handle object, Operands&) { return nb::inst_ptr<T>(object)->as_argument(); });
}

}  // namespace tenure::python
