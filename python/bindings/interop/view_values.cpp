// Binds the methods that give a typed view its values, or take them to NumPy.
#include "bindings/base/convert.hpp"
#include "bindings/base/imports.hpp"
#include "bindings/code/arguments.hpp"
#include "bindings/interop/export.hpp"
#include "bindings/interop/operands.hpp"
#include "bindings/lifetime/resource.hpp"

namespace tenure::python {
namespace {

void fill(const MemoryView& self, nb::handle value, StreamLike stream) {
  std::optional<Argument> number = to_scalar(value);
  if (!number && PyLong_Check(value.ptr())) number = static_cast<double>(nb::float_(value));
  if (!number) throw_wrong_type("the value to fill with", "a number", value);
  const StreamArgument target(stream);
  Operands operands(target);
  operands.protect(self);
  self.fill(*number, target);
}

nb::object to_numpy(nb::pointer_and_handle<MemoryView> self, StreamLike stream) {
  const MemoryView& view = *self.p;
  const auto width = static_cast<std::int64_t>(view.type().size());
  nb::object dtype = self.h.attr("dtype");
  if (dtype.is_none()) dtype = nb::str(cat("V", width).c_str());

  const nb::object ndarray = import_from("numpy", "ndarray");
  const std::size_t size = view.buffer().size();
  const nb::object bytes = ndarray(size, "uint8");
  const std::span destination(
      reinterpret_cast<std::byte*>(to_address(
          nb::object(nb::object(bytes.attr("__array_interface__"))["data"][0]), "an array's address")),
      size);
  if (stream.is_none()) {
    view.read(destination);
  } else {
    const StreamArgument target(stream);
    view.read(destination, static_cast<const Stream&>(target));
  }
  const nb::object array =
      ndarray(to_tuple(view.shape()), dtype, bytes, view.layout().offset, to_tuple(view.strides(), width));
  return view.is_dense() ? array : array.attr("copy")();
}

// NumPy tries the buffer protocol first, so it calls this only for memory that the host cannot reach. Without
// this method it would make an array of one Python object.
nb::object to_array(nb::handle self, nb::handle dtype, nb::handle copy) {
  if (!to_memory_view(self).residence().is_host_accessible()) {
    throw ArgumentError(cat("NumPy cannot read device memory. Copy it to the host with ",
                            is_memory_view(self) ? "to_numpy()" : "view(dtype).to_numpy()"));
  }
  if (copy.is_none()) return import_from("numpy", "asarray")(self, dtype);
  return import_from("numpy", "array")(self, dtype, "copy"_a = copy);
}

template <class T>
void def_array() {
  extend<T>().def("__array__", to_array, "dtype"_a.none() = nb::none(), "copy"_a.none() = nb::none(),
                  "A NumPy array over memory that the host can reach. Device memory raises TypeError.");
}

}  // namespace

void bind_view_values(nb::module_& /*module*/) {
  def_array<Buffer>();
  def_array<MemoryView>();
  extend<MemoryView>()
      .def("fill", fill, "value"_a, nb::kw_only(), "stream"_a,
           "Queue a fill of a dense view with a number, which is converted by value to its dtype.")
      .def("to_numpy", to_numpy, "stream"_a.none() = nb::none(),
           nb::sig("def to_numpy(self, stream: tenure.typing.IsStreamType | None = None) -> typing.Any"),
           "A new NumPy array with the view's values, once the work on ``stream`` has ended.\n\n"
           "Without a stream it waits for the whole device.");
}

}  // namespace tenure::python
