#pragma once

#include <nanobind/nanobind.h>

#include <span>

#include "bindings/base/errors.hpp"

namespace tenure::python {

// Returns the Python class that T is bound to. Only the first call looks the class up.
template <class T>
PyTypeObject* type_of() {
  static auto* const type = reinterpret_cast<PyTypeObject*>(nb::type<T>().ptr());
  return type;
}

// Moves `value` into a new Python object, more quickly than nb::cast does. `type` may be a subclass of T's
// class.
template <class T>
nb::object to_new_object(T value, nb::handle type = type_of<T>()) {
  nb::object object = nb::inst_alloc(type);
  new (nb::inst_ptr<T>(object)) T(std::move(value));
  nb::inst_mark_ready(object);
  return object;
}

// Defines a method that CPython calls directly, because nanobind's dispatch would be much of its cost.
// `Quick` handles the usual form of the call. If it returns null, the call goes to `general` instead. The
// usual form has no keyword argument except `keyword`, whose value is then the last of `arguments`. The
// method's types for the stubs are in stub_patterns.txt.
template <PyObject* (*Quick)(PyObject* self, std::span<PyObject* const> arguments)>
void def_quick(nb::handle type, const char* name, const char* doc, nb::object general,
               const char* keyword = nullptr) {
  static const nb::handle fallback = general.release();
  static PyObject* const last = keyword != nullptr ? PyUnicode_InternFromString(keyword) : nullptr;
  constexpr auto call =
      +[](PyObject* self, PyObject* const* arguments, Py_ssize_t count, PyObject* keywords) {
        try {
          const bool usual = keywords == nullptr
                                 ? last == nullptr
                                 : PyTuple_GET_SIZE(keywords) == 1 && PyTuple_GET_ITEM(keywords, 0) == last;
          if (usual && nb::inst_ready(self)) [[likely]] {
            const std::size_t given = count + (keywords != nullptr ? 1 : 0);
            if (PyObject* result = Quick(self, {arguments, given})) return result;
          }
          const nb::object bound = nb::steal(PyMethod_New(fallback.ptr(), self));
          return bound.is_valid() ? PyObject_Vectorcall(bound.ptr(), arguments, count, keywords) : nullptr;
        } catch (const std::exception&) {
          raise_current_exception();
          return static_cast<PyObject*>(nullptr);
        }
      };
  static PyMethodDef method{name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call)),
                            METH_FASTCALL | METH_KEYWORDS, doc};
  type.attr(name) = nb::steal(PyDescr_NewMethod(reinterpret_cast<PyTypeObject*>(type.ptr()), &method));
}

}  // namespace tenure::python
