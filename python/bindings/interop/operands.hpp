// Converts other libraries' arrays to the operands of our work.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.hpp"
#include "bindings/base/errors.hpp"
#include "bindings/interop/import.hpp"
#include "bindings/interop/torch_tensors.hpp"
#include "interop/consumer.hpp"
#include "tenure/strided_view.hpp"

namespace tenure::python {

// Takes the arrays of one operation, each as a Buffer that owns the array, or as an address whose memory is
// kept in another way. It has to last until the operation has been submitted.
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
  std::optional<Argument> argument(nb::handle object, detail::FunctionRef<std::string()> takes,
                                   bool allows_gaps);
  // Returns the array as an argument if it needs no Buffer and its type has been seen before. Without
  // `needs_type`, the argument may lack its element type.
  std::optional<Argument> borrow(nb::handle object, bool needs_type);
  // For work that takes a StridedMemoryView's buffer as it is. It protects the memory of a viewed tensor.
  void protect(const MemoryView& view);
  void hold(Handle handle) { held_.push_back(std::move(handle)); }

 private:
  struct Taken {
    StridedView view;
    std::size_t references;  // How many references to the array's object the view has taken.
  };

  Buffer to_buffer(nb::handle object, const char* what, bool written);
  std::optional<StridedView> import(nb::handle object);
  std::optional<MemoryView> import_from_cupy(nb::handle array);
  std::optional<Taken> take(nb::handle object);
  // Returns the buffer to give to the work, for a dense view.
  Buffer secure(nb::handle object, const Taken& taken);
  bool protect_tensor(nb::handle tensor, const StridedView& view);
  std::optional<Argument> borrow_exchanged(const DLPackExchangeAPI& producer, nb::handle object);
  std::optional<Argument> borrow_from_cupy(nb::handle array, bool needs_type);
  CUstream current_stream_of(const DLPackExchangeAPI& producer, int device);
  bool may_borrow_from(const DLPackExchangeAPI& producer, int device);

  detail::ArrayConsumer consumer_;
  TorchTensors torch_;
  bool follows_cupy_ = false;
  // This is the producer that current_ and may_borrow_ answer for, on asked_device_.
  const DLPackExchangeAPI* asked_ = nullptr;
  int asked_device_ = -1;
  CUstream current_ = nullptr;
  std::optional<bool> may_borrow_;
  // The stream already waits for this producer's stream on followed_device_.
  const DLPackExchangeAPI* followed_ = nullptr;
  int followed_device_ = -1;
  std::vector<Handle> held_;
};

}  // namespace tenure::python
