#include "bindings/interop/operands.hpp"

#include "base/text.hpp"
#include "bindings/interop/cupy_arrays.hpp"
#include "bindings/interop/import.hpp"
#include "bindings/interop/owners.hpp"
#include "interop/dlpack.hpp"

namespace tenure::python {

using namespace detail;

namespace {

// The driver queues only so many launches, so smaller arrays cannot add up to much.
constexpr std::size_t kSmallestCountedArray = std::size_t{64} << 10;

Argument array_argument(CUdeviceptr address, DataType type) {
  Argument argument(reinterpret_cast<const void*>(address));
  argument.element_type = type;
  return argument;
}

}  // namespace

CUstream Operands::current_stream_of(const DLPackExchangeAPI& producer, int device) {
  if (&producer != asked_ || device != asked_device_) {
    current_ = current_stream(producer, device);
    asked_ = &producer;
    asked_device_ = device;
    may_borrow_.reset();
  }
  return current_;
}

bool Operands::may_borrow_from(const DLPackExchangeAPI& producer, int device) {
  CUstream current = current_stream_of(producer, device);
  if (!may_borrow_) may_borrow_ = consumer_.may_borrow(current);
  return *may_borrow_;
}

std::optional<Argument> Operands::borrow(nb::handle object, bool needs_type) {
  if (!consumer_.has_stream()) return std::nullopt;
  if (const DLPackExchangeAPI* producer = known_exchange(Py_TYPE(object.ptr())))
    return borrow_exchanged(*producer, object);
  return is_cupy_array(object) ? borrow_from_cupy(object, needs_type) : std::nullopt;
}

std::optional<Argument> Operands::borrow_exchanged(const DLPackExchangeAPI& producer, nb::handle object) {
  if (producer.dltensor_from_py_object_no_sync == nullptr) return std::nullopt;
  DLTensor tensor;
  check_exchange(producer.dltensor_from_py_object_no_sync(object.ptr(), &tensor));
  const int device = tensor.device.device_id;
  const CUdeviceptr address = detail::address_of(tensor);
  if (tensor.device.device_type != kDLCUDA || device != consumer_.device() || address == 0 ||
      !is_dense(shape_of(tensor), strides_of(tensor)))
    return std::nullopt;

  if (is_torch_tensor(object)) {
    refuse_lazy_negation(object);
    CUstream current = current_stream_of(producer, device);
    if (!torch_.protect(object, {address, device}, current, consumer_)) return std::nullopt;
    consumer_.follow(current, device);
  } else if (is_cupy_array(object)) {
    return borrow_from_cupy(object, true);
  } else if (!may_borrow_from(producer, device)) {
    return std::nullopt;
  }
  if (tensor.dtype.code == kDLComplex) [[unlikely]]
    refuse_lazy_conjugate(object);
  return array_argument(
      address, {static_cast<DataType::Code>(tensor.dtype.code), tensor.dtype.bits, tensor.dtype.lanes});
}

std::optional<Argument> Operands::borrow_from_cupy(nb::handle array, bool needs_type) {
  const int device = *consumer_.device();
  const nb::object pointer = cupy_pointer(array);
  const CUdeviceptr address = plain_cupy_address(array, pointer, device);
  const std::optional<DataType> type = needs_type ? plain_cupy_type(array) : DataType{.bits = 0};
  if (address == 0 || !type || consumer_.is_capturing()) return std::nullopt;
  hold_cupy_memory(pointer, consumer_);
  if (!std::exchange(follows_cupy_, true)) consumer_.follow(current_cupy_stream(device), device);
  return array_argument(address, *type);
}

// CuPy would order the streams itself if it were given our handle. But that is slow, and exposes the stream.
std::optional<MemoryView> Operands::import_from_cupy(nb::handle array) {
  ArrayConsumer unordered;
  std::optional<MemoryView> view = import_array(array, unordered);
  if (!view) return view;
  const auto [kind, id] = view->residence();
  const int device = kind == Residence::Kind::device ? id : *consumer_.device();
  consumer_.follow(current_cupy_stream(device), device);
  return view;
}

std::optional<StridedView> Operands::import(nb::handle object) {
  if (is_memory_view(object)) return nb::cast<const MemoryView&>(object);
  const DLPackExchangeAPI* producer = find_exchange(Py_TYPE(object.ptr()));
  if (producer == nullptr) {
    const bool is_cupys = is_cupy_array(object) && consumer_.has_stream() && !consumer_.is_capturing();
    return is_cupys ? import_from_cupy(object) : import_array(object, consumer_);
  }

  StridedView view = import_exchanged(*producer, object);
  if (!consumer_.has_stream()) return view;
  // The producer's work on host memory, if it is pinned, is on a device's stream as well.
  const bool on_device = view.residence().kind == Residence::Kind::device;
  const int device = on_device ? view.residence().device_id : *consumer_.device();
  if (producer != followed_ || device != followed_device_)
    consumer_.wait_for(current_stream_of(*producer, device), device);
  followed_ = producer;
  followed_device_ = device;
  return view;
}

std::optional<Operands::Taken> Operands::take(nb::handle object) {
  const Py_ssize_t before = Py_REFCNT(object.ptr());
  std::optional<StridedView> view = import(object);
  if (!view) return std::nullopt;
  const Py_ssize_t added = std::max<Py_ssize_t>(Py_REFCNT(object.ptr()) - before, 0);
  return Taken{*std::move(view), static_cast<std::size_t>(added)};
}

bool Operands::protect_tensor(nb::handle tensor, const StridedView& view) {
  const DLPackExchangeAPI* producer = find_exchange(Py_TYPE(tensor.ptr()));
  if (producer == nullptr) return false;
  const bool on_device = view.residence().kind == Residence::Kind::device;
  return torch_.protect(tensor,
                        {view.buffer().as_argument().integer, on_device ? view.residence().device_id : -1},
                        current_stream_of(*producer, *consumer_.device()), consumer_);
}

// The view has the storage that the tensor had then, which only torch's allocator can keep from a resize.
void Operands::protect(const MemoryView& view) {
  nb::handle exporter = view.exporter;
  while (exporter.is_valid() && is_memory_view(exporter))
    exporter = nb::cast<const MemoryView&>(exporter).exporter;
  if (exporter.is_valid() && is_torch_tensor(exporter) && view.size() > 0) protect_tensor(exporter, view);
}

Buffer Operands::secure(nb::handle object, const Taken& taken) {
  const Buffer& memory = taken.view.buffer();
  if (!consumer_.has_stream() || memory.size() == 0) return memory;
  const auto without_owner = [&] { return Buffer::from_handle(memory.as_argument().integer, memory.size()); };

  if (is_memory_view(object)) {
    const auto& view = nb::cast<const MemoryView&>(object);
    if (!view.exporter.is_valid() || nb::isinstance<Buffer>(view.exporter)) return memory;
    protect(view);
  } else if (is_torch_tensor(object)) {
    if (protect_tensor(object, taken.view)) return without_owner();
  } else if (is_cupy_array(object) && !consumer_.is_capturing()) {
    hold_cupy_memory(cupy_pointer(object), consumer_);
    return without_owner();
  } else if (borrow(object, false)) {
    return without_owner();
  }
  if (memory.size() >= kSmallestCountedArray && !consumer_.is_capturing()) {
    ArrayOwner owner = array_owner(object, memory.size());
    owner.own_references += taken.references;
    consumer_.hold(std::move(owner));
  }
  return memory;
}

std::optional<Argument> Operands::argument(nb::handle object, FunctionRef<std::string()> takes,
                                           bool allows_gaps) {
  const std::optional<Taken> taken = take(object);
  if (!taken) return std::nullopt;
  const StridedView& view = taken->view;
  const auto given = [&] { return cat(takes(), ", but was given "); };
  if (!view.is_dense() && !allows_gaps) {
    throw std::invalid_argument(cat(given(), describe_gaps(view.shape(), view.strides()),
                                    ". If the kernel knows the strides, pass tenure.allow_gaps(array)"));
  }

  const auto [kind, device] = view.residence();
  const std::optional<int> own = consumer_.device();
  if (kind == Residence::Kind::host && view.size() > 0 && !consumer_.can_reach(view)) {
    throw ArgumentError(cat(given(), "a host array (", class_name(object),
                            "), which kernels cannot reach. Copy it to the device, or use pinned memory"));
  }
  const bool remote = kind == Residence::Kind::device && own && device != *own;
  if (remote && view.size() > 0 && !consumer_.can_reach(view)) {
    throw std::invalid_argument(cat(given(), "an array on device ", device, ", which device ", *own,
                                    " cannot reach. Copy it over, or enable peer access"));
  }
  const Buffer memory = secure(object, *taken);
  hold(memory);
  Argument argument = argument_for(view);
  argument.resource = memory.as_argument().resource;
  argument.is_buffer = false;  // The launch need not ask again whether it can reach the memory.
  return argument;
}

Buffer Operands::to_buffer(nb::handle object, const char* what, bool written) {
  if (nb::isinstance<Buffer>(object)) return nb::cast<const Buffer&>(object);
  const std::optional<Taken> taken = take(object);
  if (!taken) throw_wrong_type(what, "a Buffer or an array", object);
  const StridedView& view = taken->view;
  if (!view.is_dense())
    throw std::invalid_argument(cat(what, " is ", describe_gaps(view.shape(), view.strides())));
  if (written && view.is_readonly()) throw std::invalid_argument(cat(what, " is a read-only array"));
  return secure(object, *taken);
}

}  // namespace tenure::python
