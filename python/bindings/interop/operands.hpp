// Other libraries' arrays as the operands of our work.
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

// Takes the arrays of one operation, each as a Buffer that owns it. The ArrayConsumer says which of them need
// no owner.
class Operands {
 public:
  // For a node of a graph.
  Operands() = default;
  explicit Operands(const Stream& stream) : consumer_(stream) {}

  // The two ends of a copy or a fill: a Buffer, or a dense array on a device or on the host. `what` names the
  // object in errors.
  Buffer source(nb::handle object, const char* what) { return to_buffer(object, what, false); }
  Buffer destination(nb::handle object, const char* what) { return to_buffer(object, what, true); }

  // A kernel's pointer, valid while this object lives. Nothing if `object` is no array. `takes` describes the
  // parameter.
  std::optional<Argument> argument(nb::handle object, detail::FunctionRef<std::string()> takes);
  // The same without any allocation, where nothing need be held and the object's type has been seen before.
  // Otherwise null.
  const void* borrow(nb::handle object);
  void hold(Handle handle) { held_.push_back(std::move(handle)); }

 private:
  Buffer to_buffer(nb::handle object, const char* what, bool written);
  std::optional<StridedView> take(nb::handle object);
  bool may_borrow_from(const DLPackExchangeAPI& producer, int device);

  detail::ArrayConsumer consumer_;
  const DLPackExchangeAPI* asked_ = nullptr;  // The producer that may_borrow_ is about.
  bool may_borrow_ = false;
  const DLPackExchangeAPI* followed_ = nullptr;  // The stream waits already for this one's, on that device.
  int followed_device_ = -1;
  std::vector<Handle> held_;
};

}  // namespace tenure::python
