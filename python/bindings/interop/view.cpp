// Binds StridedMemoryView and Buffer.view().
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings/base/convert.hpp"
#include "bindings/base/imports.hpp"
#include "bindings/base/quick.hpp"
#include "bindings/interop/dtype.hpp"
#include "bindings/interop/export.hpp"
#include "bindings/interop/operands.hpp"
#include "bindings/lifetime/resource.hpp"
#include "interop/export.hpp"
#include "interop/layout.hpp"
#include "lifetime/embedding.hpp"
#include "stream/wrappers.hpp"

namespace tenure::python {
namespace {

using namespace detail;
using Kind = Residence::Kind;
using Numbers = std::vector<std::int64_t>;

constexpr auto kConsumerName = nb::detail::const_name("typing.SupportsInt | tenure.typing.IsStreamType");
using ConsumerLike = Raw<kConsumerName>;

// Returns no stream for -1 and for None.
std::optional<Stream> to_consumer(nb::handle value) {
  if (value.is_none()) return {};
  if (nb::hasattr(value, "__cuda_stream__")) return make_resolved_alias(StreamArgument(value));
  if (value.equal(nb::int_(-1))) return {};
  return alias_of_named_stream(reinterpret_cast<CUstream>(to_address(value, "stream_ptr")), -1);
}

enum class Protocol : std::uint8_t { any, dlpack, cuda_interface };

MemoryView import_foreign(Protocol protocol, nb::handle object, ArrayConsumer consumer) {
  // The exchange API is the better way to the same array, whichever protocol was asked for.
  if (const DLPackExchangeAPI* producer = find_exchange(Py_TYPE(object.ptr()))) {
    MemoryView view = import_exchanged(*producer, object);
    if (const auto [kind, device] = view.residence(); consumer.has_stream() && kind == Kind::device)
      consumer.wait_for(current_stream(*producer, device), device);
    return view;
  }
  if (protocol == Protocol::dlpack) return import_dlpack(object, consumer);
  if (protocol == Protocol::cuda_interface) return import_cuda_interface(object, consumer);
  if (auto view = import_array(object, consumer)) return *std::move(view);
  throw nb::buffer_error(cat(class_name(object), " does not support any data exchange protocol").c_str());
}

template <Protocol Which>
MemoryView from_object(nb::handle object, ConsumerLike stream) {
  const std::optional<Stream> consumer = to_consumer(stream.object);
  const bool ours = is_memory_view(object) || nb::isinstance<Buffer>(object);
  MemoryView view =
      ours ? to_memory_view(object)
           : import_foreign(Which, object, consumer ? ArrayConsumer(*consumer) : ArrayConsumer());
  view.exporter = nb::borrow(object);
  if (const Kind kind = view.residence().kind;
      stream.is_none() && (kind == Kind::device || kind == Kind::host))
    throw nb::buffer_error(
        "stream_ptr=None is ambiguous: give the stream that will use the array, or -1 for none");
  // The caller is about to use `ptr` on that stream, in work that we cannot see.
  if (consumer && view.residence().is_device_accessible()) hand_over(view.buffer(), *consumer);
  return view;
}

void construct(MemoryView* self, nb::handle object, ConsumerLike stream) {
  if (PyErr_WarnEx(PyExc_DeprecationWarning,
                   "calling StridedMemoryView is deprecated; use its from_any_interface()", 1) != 0)
    throw nb::python_error();
  if (object.is_none()) {
    new (self) MemoryView{view_at(0, {.shape = {0}}, {Kind::host}, nullptr), nb::none(), nb::none()};
  } else {
    new (self) MemoryView(from_object<Protocol::any>(object, stream));
  }
}

MemoryView from_buffer(nb::pointer_and_handle<Buffer> buffer, Numbers shape, std::optional<Numbers> strides,
                       std::optional<std::size_t> itemsize, nb::handle dtype, nb::handle is_readonly) {
  if (dtype.is_none() && !itemsize) throw std::invalid_argument("either itemsize or dtype must be specified");
  const ElementType element =
      dtype.is_none() ? ElementType{DataType::opaque(*itemsize), nb::none()} : to_element_type(dtype);
  if (itemsize && *itemsize != element.type.size())
    throw std::invalid_argument(
        cat("itemsize (", *itemsize, ") does not match dtype.itemsize (", element.type.size(), ")"));
  if (strides && strides->size() != shape.size())
    throw std::invalid_argument(
        cat("the strides ", to_text(*strides), " do not go with the shape ", to_text(shape)));
  Layout layout{element.type, std::move(shape), strides.value_or(Numbers()), 0, is_true(is_readonly)};
  return {StridedView(*buffer.p, std::move(layout)), nb::borrow(buffer.h), element.dtype,
          strides.has_value()};
}

MemoryView view_of_buffer(nb::pointer_and_handle<Buffer> buffer, nb::handle dtype, nb::handle lengths) {
  const ElementType element = to_element_type(dtype);
  Numbers shape{-1};
  if (!lengths.is_none() && !nb::try_cast(lengths, shape[0]) && !nb::try_cast(lengths, shape))
    throw_wrong_type("shape", "an int or a sequence of ints", lengths);
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    const std::size_t row = extent_of(element.type, shape, {}).size;
    require_open(*buffer.p);
    const std::size_t size = buffer.p->size();
    if (row == 0 || size % row != 0)
      throw std::invalid_argument(cat("a buffer of ", size, " bytes does not divide into parts of ", row,
                                      "; slice it, or give the whole shape"));
    *open = static_cast<std::int64_t>(size / row);
  }
  return {StridedView(*buffer.p, {element.type, std::move(shape)}), nb::borrow(buffer.h), element.dtype};
}

MemoryView reinterpret(const MemoryView& self, nb::handle other, nb::handle dtype) {
  const ElementType element = dtype.is_none() ? ElementType{self.type(), self.dtype} : to_element_type(dtype);
  Layout layout = self.layout();
  layout.type = element.type;
  std::size_t itemsize = self.type().size();
  bool has_strides = self.has_strides;
  if (!other.is_none()) {
    const nb::object strides = other.attr("strides");
    has_strides = !strides.is_none();
    layout.strides.clear();
    if (!nb::try_cast(nb::object(other.attr("shape")), layout.shape) ||
        (has_strides && !nb::try_cast(strides, layout.strides)))
      throw_wrong_type("layout", "an object whose shape and strides are sequences of ints", other);
    itemsize =
        to_size(nb::getattr(other, "itemsize", nb::int_(element.type.size())), "the layout's itemsize");
  }
  if (itemsize != element.type.size()) {
    throw std::invalid_argument(cat("the dtype's itemsize (", element.type.size(),
                                    ") does not match the layout's itemsize (", itemsize, ")"));
  }
  return {StridedView(self.buffer(), std::move(layout), self.residence()), self.exporter, element.dtype,
          has_strides};
}

void copy(const MemoryView& to, const MemoryView& from, StreamLike stream, std::optional<bool> blocking) {
  const Stream target = stream.is_none() ? Stream::default_stream() : StreamArgument(stream);
  {
    Operands operands(target);
    operands.protect(to);
    operands.protect(from);
    to.copy_from(from, target);
  }
  const auto on_host = [](const MemoryView& view) {
    return view.residence().kind == Kind::host || view.residence().kind == Kind::pinned;
  };
  if (blocking.value_or(on_host(to) || on_host(from))) target.sync();
}

nb::object dtype_of(const MemoryView& self) {
  if (!self.dtype.is_valid()) return to_numpy_dtype(self.type());
  return self.dtype.is_none() ? self.dtype : import_from("numpy", "dtype")(self.dtype);
}

int device_id(const MemoryView& self) {
  return self.residence().kind == Kind::host ? -1 : self.residence().device_id;
}

nb::str repr(const MemoryView& self) {
  if (phase() == Phase::forked) return nb::str("<StridedMemoryView of the parent process>");
  const std::string_view name = name_of(self.type());
  return nb::str(
      cat("<StridedMemoryView ptr=", hex(self.buffer().as_argument().integer + self.layout().offset),
          " shape=", to_text(self.shape()), " strides=", to_text(self.strides()),
          name.empty() ? cat(" itemsize=", self.type().size()) : cat(" dtype=", name),
          " device_id=", device_id(self), self.is_readonly() ? " readonly>" : ">")
          .c_str());
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (!nb::inst_ready(self)) return 0;
  const auto& view = *nb::inst_ptr<MemoryView>(self);
  Py_VISIT(view.exporter.ptr());
  Py_VISIT(view.dtype.ptr());
  return visit_handle(view.buffer(), visit, arg);
}

constinit destructor g_nanobind_dealloc = nullptr;

// A view keeps its exporter, which may be another view. Python's trashcan turns the destruction of a long
// chain of them into a loop.
void dealloc(PyObject* self) {
  PyObject_GC_UnTrack(self);
  Py_TRASHCAN_BEGIN(self, dealloc);
  g_nanobind_dealloc(self);
  Py_TRASHCAN_END;
}

}  // namespace

void bind_arrays_view(nb::module_& module) {
  static PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void*>(traverse)},
                                {Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
                                {0, nullptr}};
  const auto stream_ptr = "stream_ptr"_a.none() = nb::none();
  nb::class_<MemoryView>(
      module, "StridedMemoryView",
      "An array of any library's, or over a Buffer: its address, shape, strides and type.\n\n"
      "It keeps the memory. Kernels, copies and other libraries take it as it is.",
      nb::is_weak_referenceable(), nb::type_slots(slots))
      .def("__init__", construct, "obj"_a.none() = nb::none(), stream_ptr,
           "Deprecated: use from_any_interface().")
      .def_static(
          "from_dlpack", from_object<Protocol::dlpack>, "obj"_a, stream_ptr,
          "View an array through DLPack. ``stream_ptr`` is made to wait for its producer, unless it is -1.")
      .def_static(
          "from_cuda_array_interface", from_object<Protocol::cuda_interface>, "obj"_a, stream_ptr,
          "View an array through ``__cuda_array_interface__``, with ``stream_ptr`` as in from_dlpack().")
      .def_static("from_any_interface", from_object<Protocol::any>, "obj"_a.none(), stream_ptr,
                  "View an array through DLPack if it has that, else through ``__cuda_array_interface__``.")
      .def_static(
          "from_array_interface",
          [](nb::handle object) {
            const DLPackExchangeAPI* producer = find_exchange(Py_TYPE(object.ptr()));
            return producer != nullptr ? import_exchanged(*producer, object) : import_host_interface(object);
          },
          "obj"_a, "View a host array through ``__array_interface__``.")
      .def_static("from_buffer", from_buffer, "buffer"_a, "shape"_a, "strides"_a = nb::none(), nb::kw_only(),
                  "itemsize"_a = nb::none(), "dtype"_a.none() = nb::none(), "is_readonly"_a.none() = false,
                  "View a buffer's first bytes as an array. ``strides`` count elements. Nothing is ordered.")
      .def("view", reinterpret, "layout"_a.none() = nb::none(), "dtype"_a.none() = nb::none(),
           "The same memory with another dtype of the same size, or with the ``shape`` and ``strides`` (in "
           "elements) of ``layout``.")
      .def(
          "copy_from",
          [](const MemoryView& self, const MemoryView& other, StreamLike stream, nb::handle,
             std::optional<bool> blocking) { copy(self, other, stream, blocking); },
          "other"_a, "stream"_a.none(), "allocator"_a.none() = nb::none(), "blocking"_a = nb::none(),
          "Copy from a dense view of the same shape, strides and type. No allocator is ever needed.\n\n"
          "Unless ``blocking`` says otherwise, it waits for the stream if either view is on the host.")
      .def(
          "copy_to",
          [](const MemoryView& self, const MemoryView& other, StreamLike stream, nb::handle,
             std::optional<bool> blocking) { copy(other, self, stream, blocking); },
          "other"_a, "stream"_a.none() = nb::none(), "allocator"_a.none() = nb::none(),
          "blocking"_a = nb::none(), "Copy to another view, as in copy_from().")
      .def_prop_ro(
          "ptr", [](const MemoryView& self) { return self.address(); }, "The address of its first element.")
      .def_prop_ro("device_id", device_id, "Its device's number, or -1 for plain host memory.")
      .def_prop_ro(
          "is_device_accessible",
          [](const MemoryView& self) { return self.residence().is_device_accessible(); },
          "Whether kernels can reach it.")
      .def_prop_ro(
          "readonly", [](const MemoryView& self) { return self.is_readonly(); },
          "Whether its producer forbids writing to it.")
      .def_ro("exporting_obj", &MemoryView::exporter, "The array or buffer that it views.")
      .def_prop_ro(
          "size", [](const MemoryView& self) { return self.size(); }, "The number of elements.")
      .def_prop_ro(
          "shape", [](const MemoryView& self) { return to_tuple(self.shape()); },
          nb::sig("def shape(self) -> tuple[int, ...]"), "The length of each dimension.")
      .def_prop_ro(
          "strides",
          [](const MemoryView& self) {
            return self.has_strides ? nb::object(to_tuple(self.strides())) : nb::none();
          },
          nb::sig("def strides(self) -> tuple[int, ...] | None"),
          "In elements, not bytes. None stands for C's order, where no strides were given.")
      .def_prop_ro(
          "dtype", dtype_of, nb::sig("def dtype(self) -> typing.Any"),
          "Its NumPy dtype, or None if it has only an item size. Types such as bfloat16 need ml_dtypes.")
      .def("__repr__", repr);
  g_nanobind_dealloc = std::exchange(type_of<MemoryView>()->tp_dealloc, dealloc);

  extend<Buffer>().def("view", view_of_buffer, "dtype"_a, "shape"_a.none() = nb::none(),
                       nb::sig("def view(self, dtype: object, shape: int | typing.Sequence[int] | None = "
                               "None) -> StridedMemoryView"),
                       "The memory as a typed array, which other libraries take without a copy, and which "
                       "outlives close().\n\n"
                       "``dtype`` is a name such as ``\"float32\"``, or a dtype of NumPy's or torch's.\n"
                       "One length may be -1, for whatever fills the buffer.");
}

}  // namespace tenure::python
