// Quick access to other libraries' objects, for the path of a launch.
#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <cstring>

namespace tenure::python {

namespace nb = nanobind;

// An attribute's name, which becomes a Python string once.
class Attribute {
 public:
  explicit constexpr Attribute(const char* text) noexcept : text_(text) {}

  nb::object of(nb::handle object) { return checked(PyObject_GetAttr(object.ptr(), name())); }
  nb::object call(nb::handle object) { return checked(PyObject_CallMethodNoArgs(object.ptr(), name())); }
  nb::object call(nb::handle object, nb::handle argument) {
    return checked(PyObject_CallMethodOneArg(object.ptr(), name(), argument.ptr()));
  }

 private:
  static nb::object checked(PyObject* result) {
    if (result == nullptr) throw nb::python_error();
    return nb::steal(result);
  }
  PyObject* name() {
    if (name_.load() == nullptr) name_.store(checked(PyUnicode_InternFromString(text_)).release().ptr());
    return name_.load();
  }

  const char* text_;
  std::atomic<PyObject*> name_{nullptr};
};

// Recognizes a library's objects by the name of their base class in C, without importing the library.
inline bool derives_from(nb::handle object, const char* base_name) noexcept {
  for (const PyTypeObject* type = Py_TYPE(object.ptr()); type != nullptr; type = type->tp_base) {
    if (std::strcmp(type->tp_name, base_name) == 0) return true;
  }
  return false;
}

}  // namespace tenure::python
