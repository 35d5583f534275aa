#include "bindings/interop/operands.hpp"

#include <array>

#include "base/text.hpp"
#include "bindings/interop/import.hpp"
#include "interop/dlpack.hpp"

namespace tenure::python {
namespace {

using namespace detail;

// Whether kernels in `context` can use memory that is not that of their own device.
bool can_reach(ContextState* context, const StridedView& view) {
  unsigned type = 0;  // Stays so for pageable memory, which only some systems let kernels reach.
  CUdeviceptr mapped = 0;
  unsigned long long access = 0;
  std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                   CU_POINTER_ATTRIBUTE_ACCESS_FLAGS};
  std::array<void*, 3> values{&type, &mapped, &access};
  const bool on_device = view.residence().kind == Residence::Kind::device;
  const DriverScope scope(context != nullptr ? context : &ContextState::primary(0));
  cu::PointerGetAttributes(on_device ? 3 : 2, names.data(), values.data(), view.address());
  return type != 0 && mapped == view.address() && (!on_device || access != CU_MEM_ACCESS_FLAGS_PROT_NONE);
}

}  // namespace

// The stream has to be held only if the driver is to be asked about it.
const StreamImpl& Operands::target() {
  const auto& given = peek<StreamImpl>(*stream_);
  if (capturing_ == Capturing::assume_none && given.origin != StreamImpl::Origin::token) return given;
  if (!resolved_) resolved_ = StreamImpl::resolve(*stream_);
  return *resolved_;
}

ContextState* Operands::context() { return stream_ != nullptr ? target().home : ContextState::current(); }

bool Operands::shares_stream_with(const DLPackExchangeAPI& producer) {
  if (&producer == asked_) return shares_stream_;
  const StreamImpl& stream = target();
  shares_stream_ = current_stream(producer, stream.home->device()) == stream.handle;
  if (capturing_ == Capturing::assume_none) {
    has_assumed_ |= shares_stream_;
  } else if (shares_stream_) {
    shares_stream_ = stream.home->alive() && !stream.timeline->is_capturing();
  }
  asked_ = &producer;
  return shares_stream_;
}

const void* Operands::borrow(nb::handle object) {
  const DLPackExchangeAPI* producer = stream_ != nullptr ? known_exchange(Py_TYPE(object.ptr())) : nullptr;
  if (producer == nullptr || producer->dltensor_from_py_object_no_sync == nullptr) return nullptr;
  DLTensor tensor;
  check_exchange(producer->dltensor_from_py_object_no_sync(object.ptr(), &tensor));
  if (tensor.device.device_type != kDLCUDA || tensor.device.device_id != context()->device() ||
      !is_dense(shape_of(tensor), strides_of(tensor)) || !shares_stream_with(*producer)) {
    return nullptr;
  }
  if (tensor.dtype.code == kDLComplex) [[unlikely]]
    refuse_lazy_conjugate(object);
  return reinterpret_cast<const void*>(address_of(tensor));
}

std::optional<StridedView> Operands::take(nb::handle object) {
  if (is_memory_view(object)) return nb::cast<const MemoryView&>(object);
  const DLPackExchangeAPI* producer = find_exchange(Py_TYPE(object.ptr()));
  if (producer == nullptr) return import_array(object, stream_);

  StridedView view = import_exchanged(*producer, object);
  if (stream_ == nullptr) return view;
  // The producer's work on host memory, if it is pinned, is on a device's stream as well.
  const bool on_device = view.residence().kind == Residence::Kind::device;
  const int device = on_device ? view.residence().device_id : context()->device();
  if (producer != followed_ || device != followed_device_)
    follow(*stream_, current_stream(*producer, device), device);
  followed_ = producer;
  followed_device_ = device;
  return view;
}

std::optional<Argument> Operands::argument(nb::handle object, FunctionRef<std::string()> takes) {
  stop_assuming();  // What follows needs the stream's context to be held.
  if (find_exchange(Py_TYPE(object.ptr())) != nullptr) {
    if (const void* address = borrow(object)) return address;
  }
  const std::optional<StridedView> view = take(object);
  if (!view) return std::nullopt;
  const auto given = [&] { return cat(takes(), ", but was given "); };
  if (!view->is_dense()) throw std::invalid_argument(given() + describe_gaps(view->shape(), view->strides()));

  const auto [kind, device] = view->residence();
  ContextState* home = context();
  if (kind == Residence::Kind::host && view->size() > 0 && !can_reach(home, *view)) {
    throw ArgumentError(cat(given(), "a host array (", class_name(object),
                            "), which kernels cannot reach. Copy it to the device, or use pinned memory"));
  }
  const bool remote = kind == Residence::Kind::device && home != nullptr && device != home->device();
  if (remote && view->size() > 0 && !can_reach(home, *view)) {
    throw std::invalid_argument(cat(given(), "an array on device ", device, ", which device ", home->device(),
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
  if (borrow(object) != nullptr) return Buffer::from_handle(view->address(), view->buffer().size());
  return view->buffer();
}

}  // namespace tenure::python
