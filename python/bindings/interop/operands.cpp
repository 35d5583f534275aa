#include "bindings/interop/operands.hpp"

#include "base/text.hpp"
#include "bindings/interop/import.hpp"
#include "interop/dlpack.hpp"

namespace tenure::python {

using namespace detail;

bool Operands::may_borrow_from(const DLPackExchangeAPI& producer, int device) {
  if (&producer != asked_) may_borrow_ = consumer_.may_borrow(current_stream(producer, device));
  asked_ = &producer;
  return may_borrow_;
}

const void* Operands::borrow(nb::handle object) {
  const DLPackExchangeAPI* producer =
      consumer_.has_stream() ? known_exchange(Py_TYPE(object.ptr())) : nullptr;
  if (producer == nullptr || producer->dltensor_from_py_object_no_sync == nullptr) return nullptr;
  DLTensor tensor;
  check_exchange(producer->dltensor_from_py_object_no_sync(object.ptr(), &tensor));
  if (tensor.device.device_type != kDLCUDA || tensor.device.device_id != consumer_.device() ||
      !is_dense(shape_of(tensor), strides_of(tensor)) ||
      !may_borrow_from(*producer, tensor.device.device_id)) {
    return nullptr;
  }
  if (tensor.dtype.code == kDLComplex) [[unlikely]]
    refuse_lazy_conjugate(object);
  return reinterpret_cast<const void*>(address_of(tensor));
}

std::optional<StridedView> Operands::take(nb::handle object) {
  if (is_memory_view(object)) return nb::cast<const MemoryView&>(object);
  const DLPackExchangeAPI* producer = find_exchange(Py_TYPE(object.ptr()));
  if (producer == nullptr) return import_array(object, consumer_);

  StridedView view = import_exchanged(*producer, object);
  if (!consumer_.has_stream()) return view;
  // The producer's work on host memory, if it is pinned, is on a device's stream as well.
  const bool on_device = view.residence().kind == Residence::Kind::device;
  const int device = on_device ? view.residence().device_id : *consumer_.device();
  if (producer != followed_ || device != followed_device_)
    consumer_.wait_for(current_stream(*producer, device), device);
  followed_ = producer;
  followed_device_ = device;
  return view;
}

std::optional<Argument> Operands::argument(nb::handle object, FunctionRef<std::string()> takes) {
  if (find_exchange(Py_TYPE(object.ptr())) != nullptr) {
    if (const void* address = borrow(object)) return address;
  }
  const std::optional<StridedView> view = take(object);
  if (!view) return std::nullopt;
  const auto given = [&] { return cat(takes(), ", but was given "); };
  if (!view->is_dense()) throw std::invalid_argument(given() + describe_gaps(view->shape(), view->strides()));

  const auto [kind, device] = view->residence();
  const std::optional<int> own = consumer_.device();
  if (kind == Residence::Kind::host && view->size() > 0 && !consumer_.can_reach(*view)) {
    throw ArgumentError(cat(given(), "a host array (", class_name(object),
                            "), which kernels cannot reach. Copy it to the device, or use pinned memory"));
  }
  const bool remote = kind == Residence::Kind::device && own && device != *own;
  if (remote && view->size() > 0 && !consumer_.can_reach(*view)) {
    throw std::invalid_argument(cat(given(), "an array on device ", device, ", which device ", *own,
                                    " cannot reach. Copy it over, or enable peer access"));
  }
  hold(view->buffer());
  return view->buffer().as_argument();
}

Buffer Operands::to_buffer(nb::handle object, const char* what, bool written) {
  if (nb::isinstance<Buffer>(object)) return nb::cast<const Buffer&>(object);
  const std::optional<StridedView> view = take(object);
  if (!view) throw_wrong_type(what, "a Buffer or an array", object);
  if (!view->is_dense())
    throw std::invalid_argument(cat(what, " is ", describe_gaps(view->shape(), view->strides())));
  if (written && view->is_readonly()) throw std::invalid_argument(cat(what, " is a read-only array"));
  if (borrow(object) != nullptr)
    return Buffer::from_handle(view->buffer().as_argument().integer, view->buffer().size());
  return view->buffer();
}

}  // namespace tenure::python
