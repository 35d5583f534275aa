#pragma once

#include <span>

#include "base/small_vector.hpp"
#include "bindings/interop/operands.hpp"
#include "tenure/argument.hpp"
#include "tenure/kernel.hpp"

namespace tenure::python {

// Converts Python objects to a kernel's arguments. The arguments point into those objects, which the caller
// must keep. The resources behind other libraries' arrays last as long as the KernelArguments.
class KernelArguments {
 public:
  // Converts the arguments of a graph's node.
  KernelArguments(const Kernel& kernel, std::span<PyObject* const> objects) { convert(kernel, objects); }
  // Converts the arguments of a launch on `stream`.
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

// True for what DLPack can export, but for NumPy's scalars, which have its methods too from NumPy 2.6 on.
bool is_dlpack_array(nb::handle object);

// Converts a number or a struct of Python's, NumPy's or ctypes'. Returns nothing for any other object, and
// for an int of more than 64 bits.
std::optional<Argument> to_scalar(nb::handle object);

void bind_allow_gaps(nb::module_& module);

// Lets kernels take objects of `type`. If such an object may let go of its resource during a launch call,
// `convert` hands the resource to `operands`, which lasts until the call returns.
void accept_as_argument(nb::handle type, Argument (*convert)(nb::handle object, Operands& operands));

// Lets kernels take objects of a bound class that has as_argument().
template <class T>
void accept_as_argument() {
  accept_as_argument(nb::type<T>(),
                     [](nb::handle object, Operands&) { return nb::inst_ptr<T>(object)->as_argument(); });
}

}  // namespace tenure::python
