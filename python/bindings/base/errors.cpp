#include "bindings/base/errors.hpp"

#include <cstdio>

#include "base/text.hpp"
#include "bindings/base/bytes.hpp"
#include "bindings/base/imports.hpp"
#include "bindings/base/signals.hpp"
#include "tenure/error.hpp"

namespace tenure::python {
namespace {

// These references are never released, because errors can be raised until the interpreter is gone.
struct Types {
  nb::handle cuda_error;
  nb::handle out_of_memory_error;
  nb::handle not_supported_error;
  nb::handle nvrtc_error;
  nb::handle range_error;
  nb::handle warning;
} g_types;

void raise(nb::handle type, const std::exception& error) {
  PyErr_SetObject(type.ptr(), from_text(error.what()).ptr());
}

void raise(nb::handle type, const CudaError& error) {
  const nb::object arguments = nb::make_tuple(from_text(error.what()), error.code(), error.call().c_str());
  PyErr_SetObject(type.ptr(), arguments.ptr());
}

// The compilers' failures are CudaErrors too, with codes of their own.
nb::handle class_of(const CudaError& error) {
  constexpr int kDriverOutOfMemory = 2;
  constexpr int kDriverNotSupported = 801;
  if (!error.call().starts_with("cu")) return g_types.cuda_error;
  if (error.code() == kDriverOutOfMemory) return g_types.out_of_memory_error;
  return error.code() == kDriverNotSupported ? g_types.not_supported_error : g_types.cuda_error;
}

// Sets the Python error for one of the runtime's exceptions, and rethrows any other exception.
void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const PythonError& error) {
    error.restore();
  } catch (const NvrtcError& error) {
    raise(g_types.nvrtc_error, error);
  } catch (const CudaError& error) {
    raise(class_of(error), error);
  } catch (const ArgumentError& error) {
    raise(PyExc_TypeError, error);
  } catch (const NotImplementedError& error) {
    raise(PyExc_NotImplementedError, error);
  } catch (const Error& error) {
    raise(PyExc_RuntimeError, error);
  }
}

void warn(const std::string& message) {
  const bool delivered = with_python([&] {
    const SignalShield shield;
    // Even with warnings turned into errors, there is no caller to raise to.
    if (PyErr_WarnFormat(g_types.warning.ptr(), 1, "%s", message.c_str()) != 0 && !shield.defer_interrupt())
      PyErr_WriteUnraisable(nullptr);
  });
  if (!delivered) std::fprintf(stderr, "tenure: %s\n", message.c_str());
}

}  // namespace

void install_errors() {
  const nb::module_ errors = nb::module_::import_("tenure._errors");
  const auto type = [&](const char* name) { return nb::object(errors.attr(name)).release(); };
  g_types = {type("CUDAError"),  type("CUDAOutOfMemoryError"), type("NotSupportedError"),
             type("NVRTCError"), type("RangeError"),           type("CUDAWarning")};
  nb::register_exception_translator(translate);
  set_warning_sink(warn);
}

void raise_current_exception() noexcept {
  try {
    translate(std::current_exception(), nullptr);
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const nb::builtin_exception& error) {
    const bool of_buffer = error.type() == nb::exception_type::buffer_error;
    raise(of_buffer ? PyExc_BufferError : PyExc_RuntimeError, error);
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::overflow_error& error) {
    raise(PyExc_OverflowError, error);
  } catch (const std::invalid_argument& error) {
    raise(PyExc_ValueError, error);
  } catch (const std::exception& error) {
    raise(PyExc_RuntimeError, error);
  }
}

std::string class_name(nb::handle object) {
  // nanobind leaves out the module of a static type.
  PyTypeObject* type = Py_TYPE(object.ptr());
  return PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) != 0 ? nb::inst_name(object).c_str() : type->tp_name;
}

void throw_wrong_type(const char* what, const char* expected, nb::handle given) {
  throw ArgumentError(detail::cat(what, " must be ", expected, ", got ", class_name(given)));
}

void throw_python_error(const char* name, const std::string& message) {
  PyErr_SetObject(import_from("tenure._errors", name).ptr(), from_text(message).ptr());
  throw nb::python_error();
}

void throw_out_of_range(const std::string& message) {
  PyErr_SetString(g_types.range_error.ptr(), message.c_str());
  throw nb::python_error();
}

}  // namespace tenure::python
