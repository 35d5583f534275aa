#include "bindings/base/convert.hpp"

#include "base/text.hpp"
#include "bindings/base/bytes.hpp"
#include "bindings/base/imports.hpp"
#include "bindings/base/quick.hpp"
#include "bindings/interop/streams.hpp"
#include "stream/wrappers.hpp"
#include "tenure/graph_builder.hpp"

namespace tenure::python {

using detail::cat;

namespace {

// int() of a str that is no number raises ValueError, which is what programs have seen from cuda.core.
[[noreturn]] void throw_no_integer(nb::handle value, const char* what) {
  if (nb::isinstance<nb::str>(value))
    throw_python_error("KindError", cat(what, " must be an integer, got str"));
  throw_wrong_type(what, "an integer", value);
}

}  // namespace

int to_int(nb::handle value, const char* what) {
  if (PyIndex_Check(value.ptr()) == 0) throw_no_integer(value, what);
  int number = 0;
  if (!nb::try_cast(value, number))
    throw_python_error("WidthError", cat(what, " must be an integer that fits 32 bits, got ", str_of(value)));
  return number;
}

std::optional<int> to_optional_int(nb::handle value, const char* what) {
  return value.is_none() ? std::nullopt : std::optional(to_int(value, what));
}

std::size_t to_size(nb::handle value, const char* what) {
  nb::object index;
  if (!PyLong_CheckExact(value.ptr())) [[unlikely]] {
    if (PyIndex_Check(value.ptr()) == 0) throw_no_integer(value, what);
    value = index = nb::steal(PyNumber_Index(value.ptr()));
    if (!index.is_valid()) throw nb::python_error();
  }
  const std::size_t size = PyLong_AsSize_t(value.ptr());
  if (size == static_cast<std::size_t>(-1) && PyErr_Occurred() != nullptr) [[unlikely]] {
    PyErr_Clear();
    throw_out_of_range(
        cat(what, value < nb::int_(0) ? " must not be negative" : " is too large", ", got ", str_of(value)));
  }
  return size;
}

std::uintptr_t to_address(nb::handle value, const char* what) {
  if (value.is_none()) return 0;
  const bool is_handle =
      !PyLong_Check(value.ptr()) && !PyFloat_Check(value.ptr()) && nb::hasattr(value, "__int__");
  return is_handle ? to_size(nb::int_(value), what) : to_size(value, what);
}

Device to_device(DeviceLike value) {
  if (value.is_none()) return {};
  if (nb::isinstance<Device>(value.object)) return nb::cast<Device>(value.object);
  int id = 0;
  if (nb::try_cast(value.object, id)) return Device(id);
  if (PyLong_Check(value.object.ptr()))
    throw_python_error("WidthError", cat("no device has the number ", str_of(value.object)));
  throw_wrong_type("the device", "a Device or its number", value.object);
}

HostFunction to_host_function(nb::handle callable) {
  if (PyCallable_Check(callable.ptr()) == 0) throw_wrong_type("the callback", "callable", callable);
  const auto call = [](void* function) {
    with_python([&] {
      const nb::object result = nb::steal(PyObject_CallNoArgs(static_cast<PyObject*>(function)));
      if (!result.is_valid()) PyErr_WriteUnraisable(static_cast<PyObject*>(function));
    });
  };
  return {call, callable.ptr(), own(callable)};
}

nb::object to_options(nb::handle value, const char* name, const char* module) {
  const nb::object type = import_from(module, name);
  if (value.is_none()) return type();
  if (nb::isinstance(value, type)) return nb::borrow(value);
  if (!nb::isinstance<nb::dict>(value))
    throw_wrong_type("the options", cat(name, " or a dict of its fields").c_str(), value);
  return type(**value);
}

bool is_true(nb::handle value) { return static_cast<bool>(nb::bool_(value)); }

CUstream protocol_handle(nb::handle object) {
  nb::object info = nb::getattr(object, "__cuda_stream__", nb::handle());
  if (!info.is_valid())
    throw_wrong_type("the stream", "a Stream, a GraphBuilder or an object with __cuda_stream__", object);
  // In an early form of the protocol, __cuda_stream__ was an attribute instead of a method.
  if (PyCallable_Check(info.ptr()) != 0) info = info();
  if (PySequence_Check(info.ptr()) == 0 || nb::len(info) != 2 || !nb::object(info[0]).equal(nb::int_(0))) {
    throw Error(cat(class_name(object), ".__cuda_stream__() must return (0, handle), got ", repr_of(info)));
  }
  return reinterpret_cast<CUstream>(to_address(nb::object(info[1]), "a stream's handle"));
}

const Stream* StreamArgument::convert(nb::handle object) {
  if (Py_TYPE(object.ptr()) == type_of<GraphBuilder>() && nb::inst_ready(object))
    return &nb::inst_ptr<GraphBuilder>(object)->operator const Stream&();
  return convert_other(object);
}

[[gnu::noinline]] const Stream* StreamArgument::convert_other(nb::handle object) {
  if (const Stream* lasting = lasting_torch_stream(object)) return lasting;
  if (nb::isinstance<Stream>(object)) return nb::cast<const Stream*>(object);
  converted_ = detail::wrap_for_call(protocol_handle(object));
  return &converted_;
}

}  // namespace tenure::python
