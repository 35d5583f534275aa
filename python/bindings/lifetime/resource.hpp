// Declares what the Python classes of all resources share.
#pragma once

#include <nanobind/nanobind.h>

#include <string>

#include "base/text.hpp"
#include "bindings/base/errors.hpp"
#include "bindings/lifetime/collector.hpp"
#include "lifetime/access.hpp"

namespace tenure::python {

using namespace nb::literals;
using detail::cat;

// Closes the resource at the end of a `with` block. If that fails while an exception is in flight, that
// exception wins and gets a note of the failure. A KeyboardInterrupt or a SystemExit is always raised.
void close_on_exit(const Handle& handle, nb::handle in_flight);

template <class T>
int traverse_resource(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  return nb::inst_ready(self) ? visit_handle(*nb::inst_ptr<T>(self), visit, arg) : 0;
}

// Binds a subclass T of Handle as a class that can be weakly referenced, and that the collector sees through.
template <class T, class... Base>
nb::class_<T, Base...> bind_handle(nb::handle scope, const char* name, const char* doc) {
  static PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void*>(traverse_resource<T>)},
                                {0, nullptr}};
  nb::class_<T, Base...> type(scope, name, doc, nb::is_weak_referenceable(), nb::pooled(),
                              nb::type_slots(slots));
  return type;
}

// Like bind_handle(), and adds close(), is_closed and `with`. A subclass inherits these, so it needs only
// bind_handle().
template <class T, class... Base>
nb::class_<T, Base...> bind_resource(nb::handle scope, const char* name, const char* doc,
                                     bool default_close = true) {
  auto type = bind_handle<T, Base...>(scope, name, doc);
  if (default_close) {
    type.def(
        "close", [](const T& self, bool wait) { self.close({.wait = wait}); }, nb::kw_only(),
        "wait"_a = false,
        "Release it once no pending work, graph or child needs it, and refuse it from now on.\n\n"
        "Raises what fails during the call. With ``wait=True`` it first waits for pending work.");
  }
  type.def_prop_ro(
          "is_closed", [](const T& self) { return self.is_closed(); }, "Whether close() has been called.")
      .def(
          "__enter__", [](nb::handle self) { return self; }, nb::sig("def __enter__(self) -> typing.Self"))
      .def(
          "__exit__",
          [](const T& self, nb::handle, nb::handle value, nb::handle) { close_on_exit(self, value); },
          "exc_type"_a.none(), "exc_val"_a.none(), "exc_tb"_a.none());
  return type;
}

// Makes calling the class a RuntimeError that says where its objects come from.
void refuse_construction(nb::handle type, const char* source);

// Defines `==` by T's own operator. `hash` must agree with that operator, and its result must never change.
template <class T, class... Base, class Hash>
void def_equality(nb::class_<T, Base...>& type, Hash hash) {
  type.def(
          "__eq__",
          [](const T& self, nb::handle other) -> nb::object {
            if (!nb::isinstance<T>(other)) return nb::not_implemented();
            return nb::bool_(self == nb::cast<const T&>(other));
          },
          "other"_a.none(), nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__", [hash](const T& self) { return static_cast<Py_hash_t>(hash(self) >> 1); });
}

template <class T>
std::uintptr_t address_of(T* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}
inline std::uintptr_t identity(const Handle& handle) { return address_of(detail::Access::record(handle)); }

// Returns a class that another file has bound, so that the caller can add methods.
template <class T>
nb::class_<T> extend() {
  return nb::borrow<nb::class_<T>>(nb::type<T>());
}

// Defines the repr as "<Name details>". A closed object gives "<Name closed>", and `details` is not called.
template <class T, class... Base, class Details>
void def_repr(nb::class_<T, Base...>& type, Details details) {
  type.def("__repr__", [details](nb::pointer_and_handle<T> self) {
    const bool readable = !self.p->is_closed() && detail::phase() != detail::Phase::forked;
    const std::string text = readable              ? details(*self.p)
                             : self.p->is_closed() ? "closed"
                                                   : "of the parent process";
    return nb::str("<{} {}>").format(self.h.type().attr("__name__"), text.c_str());
  });
}

}  // namespace tenure::python
