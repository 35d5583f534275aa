#include "bindings/base/bytes.hpp"

namespace tenure::python {
namespace {

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

}  // namespace

std::optional<std::string> try_bytes(nb::handle value) {
  if (PyObject_CheckBuffer(value.ptr()) == 0) return {};
  const auto bytes = nb::borrow<nb::bytes>(checked(PyBytes_FromObject(value.ptr())));
  return std::string(bytes.c_str(), bytes.size());
}

std::string to_bytes(nb::handle value, const char* what) {
  const bool is_str = nb::isinstance<nb::str>(value);
  auto bytes = try_bytes(is_str ? checked(PyUnicode_AsEncodedString(value.ptr(), "utf-8", "surrogateescape"))
                                : nb::borrow(value));
  if (!bytes) throw_wrong_type(what, "a str or bytes", value);
  return *std::move(bytes);
}

std::string to_path(nb::handle value, const char* what) {
  return to_bytes(nb::hasattr(value, "__fspath__") ? checked(PyOS_FSPath(value.ptr())) : nb::borrow(value),
                  what);
}

nb::str from_text(std::string_view text) {
  return nb::borrow<nb::str>(
      checked(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace")));
}

nb::str from_path(std::string_view path) {
  return nb::borrow<nb::str>(from_bytes(path).attr("decode")("utf-8", "surrogateescape"));
}

std::string repr_of(std::string_view text) { return repr_of(from_path(text)); }

std::string repr_of(nb::handle object) { return str_of(nb::repr(object)); }

std::string str_of(nb::handle object) {
  const nb::str text(object);
  return to_bytes(checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "backslashreplace")), "text");
}

}  // namespace tenure::python
