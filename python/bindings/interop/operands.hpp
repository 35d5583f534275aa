// Converts other libraries' arrays to the operands of our work.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.hpp"
#include "bindings/base/errors.hpp"
#include "interop/consumer.hpp"
#include "tenure/strided_view.hpp"

struct DLPackExchangeAPI;

namespace tenure::python {

// Takes the arrays of one operation, each as a Buffer that owns the array. The ArrayConsumer says which
// arrays need no owner.
class Operands {
 public:
  // Takes the operands of a graph's node.
  Operands() = default;
  explicit Operands(const Stream& stream) : consumer_(stream) {}

  // These functions convert the ends of a copy or a fill: a Buffer, or a dense array on a device or on the
  // host. `what` names the object in errors.
  Buffer source(nb::handle object, const char* what) { return to_buffer(object, what, false); }
  Buffer destination(nb::handle object, const char* what) { return to_buffer(object, what, true); }

  // Returns a kernel's pointer argument, which is valid while the Operands last, or no argument if `object`
  // is not an array. `takes` describes the parameter in errors.
  std::optional<Argument> argument(nb::handle object, detail::FunctionRef<std::string()> takes);
  // Returns the array's address without allocating, if the array need not be held and its type has been seen
  // before. Otherwise it returns null.
  const void* borrow(nb::handle object);
  void hold(Handle handle) { held_.push_back(std::move(handle)); }

 private:
  Buffer to_buffer(nb::handle object, const char* what, bool written);
  std::optional<StridedView> take(nb::handle object);
  bool may_borrow_from(const DLPackExchangeAPI& producer, int device);

  detail::ArrayConsumer consumer_;
  const DLPackExchangeAPI* asked_ = nullptr;  // This is the producer that may_borrow_ answers for.
  bool may_borrow_ = false;
  // The stream already waits for this producer's stream on followed_device_.
  const DLPackExchangeAPI* followed_ = nullptr;
  int followed_device_ = -1;
  std::vector<Handle> held_;
};

}  // namespace tenure::python
