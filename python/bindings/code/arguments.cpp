#include "bindings/code/arguments.hpp"

#include <cstring>
#include <memory>
#include <optional>

#include "base/text.hpp"
#include "bindings/base/imports.hpp"
#include "bindings/interop/import.hpp"
#include "code/arguments.hpp"
#include "memory/buffer.hpp"

namespace tenure::python {
namespace {

using detail::cat;
using detail::KernelImpl;
using detail::KernelParameter;
using detail::ParameterKind;

struct Accepted {
  PyTypeObject* type;
  Argument (*convert)(nb::handle, Operands&);
};
// This list is filled at import, and its first entry is Buffer.
detail::SmallVector<Accepted, 16> g_accepted;

Argument untyped(Argument argument) {
  argument.size = 0;
  return argument;
}

// Returns no argument if the number has more than 64 bits.
[[gnu::always_inline]] inline std::optional<Argument> from_int(PyObject* number) {
#if PY_VERSION_HEX >= 0x030C0000
  if (const auto* integer = reinterpret_cast<PyLongObject*>(number); PyUnstable_Long_IsCompact(integer))
      [[likely]]
    return untyped(PyUnstable_Long_CompactValue(integer));
#endif
  int overflow = 0;
  const long long value = PyLong_AsLongLongAndOverflow(number, &overflow);
  if (overflow == 0) [[likely]]
    return untyped(value);
  const unsigned long long large = PyLong_AsUnsignedLongLong(number);
  if (PyErr_Occurred() == nullptr) return untyped(large);
  PyErr_Clear();
  return std::nullopt;
}

template <class T>
T load(const void* data) {
  T value;
  std::memcpy(&value, data, sizeof(T));
  return value;
}

template <class... Candidates>
std::optional<Argument> load_as(const Py_buffer& view) {
  std::optional<Argument> argument;
  ((view.len == sizeof(Candidates) && !argument ? void(argument = load<Candidates>(view.buf)) : void()), ...);
  return argument;
}

// The argument keeps the number's own bits, for a parameter of which only the size is known.
Argument narrow_float(PyObject* number, const Py_buffer& view) {
  Argument argument(static_cast<double>(nb::float_(nb::handle(number))));
  argument.size = view.len;
  argument.half_bits = view.len == 1 ? load<std::uint8_t>(view.buf) : load<std::uint16_t>(view.buf);
  return argument;
}

// The types that NumPy's extensions add, such as bfloat16, have no format, and nor has a struct with one.
std::optional<Argument> from_scalar_without_format(PyObject* object, const Py_buffer& view) {
  const nb::object dtype = nb::getattr(object, "dtype", nb::none());
  if (!nb::getattr(dtype, "names", nb::none()).is_none()) return Argument::from_bytes(view.buf, view.len);
  if ((view.len == 1 || view.len == 2) && nb::hasattr(object, "__float__")) return narrow_float(object, view);
  return std::nullopt;
}

// NumPy's and ctypes' scalars and structs all describe themselves through the buffer protocol, so we import
// neither.
std::optional<Argument> from_scalar(PyObject* object, const Py_buffer& view) {
  std::string_view format = view.format != nullptr ? view.format : "B";
  if (format.find_first_of("@=<") == 0) format.remove_prefix(1);
  const char code = format.empty() ? '\0' : format[0];
  // ctypes calls a union or a packed struct "B", whatever its size.
  if (code == 'T' || (code == 'B' && view.len != 1)) return Argument::from_bytes(view.buf, view.len);
  if (format == "Zf" || format == "Zd" || format == "F" || format == "D") {
    return load_as<std::complex<float>, std::complex<double>>(view);
  }
  if (code == 'e') return narrow_float(object, view);
  const auto among = [&](std::string_view codes) { return codes.find(code) != std::string_view::npos; };
  if (among("bhilqn")) return load_as<std::int8_t, std::int16_t, std::int32_t, std::int64_t>(view);
  if (among("?cBHILQN")) return load_as<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>(view);
  if (among("fdg")) return load_as<float, double, long double>(view);
  if (among("P&")) return load_as<const void*>(view);
  return std::nullopt;
}

std::optional<Argument> from_buffer_protocol(PyObject* object) {
  Py_buffer view;
  if (PyObject_CheckBuffer(object) == 0) return std::nullopt;
  for (const int flags : {PyBUF_RECORDS_RO, PyBUF_STRIDED_RO}) {
    if (PyObject_GetBuffer(object, &view, flags) != 0) {
      PyErr_Clear();
      continue;
    }
    const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&view, PyBuffer_Release);
    if (view.ndim != 0) break;
    return flags == PyBUF_RECORDS_RO ? from_scalar(object, view) : from_scalar_without_format(object, view);
  }
  return std::nullopt;
}

// This is the class that Python calls allow_gaps.
struct ArrayWithGaps {
  nb::object array;
};

int traverse_array_with_gaps(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (nb::inst_ready(self)) Py_VISIT(nb::inst_ptr<ArrayWithGaps>(self)->array.ptr());
  return 0;
}

// Without a type, only the code tells a pointer from a 64-bit integer, and not always.
bool may_be_pointer(const KernelParameter& parameter) {
  const bool is_ambiguous =
      parameter.kind == ParameterKind::integer || parameter.kind == ParameterKind::unknown;
  return parameter.kind == ParameterKind::pointer ||
         (is_ambiguous && parameter.size == 8 && parameter.element.bits == 0);
}

[[gnu::noinline]] Argument from_other(const KernelImpl& kernel, std::size_t index, nb::handle object,
                                      Operands& arrays) {
  const KernelParameter& parameter = kernel.parameters[index];
  const auto takes = [&] { return detail::describe_parameter(kernel, index); };
  const bool allows_gaps = nb::isinstance<ArrayWithGaps>(object);
  if (allows_gaps) object = nb::cast<const ArrayWithGaps&>(object).array;
  PyObject* raw = object.ptr();
  for (const Accepted& accepted : g_accepted) {
    if (PyObject_TypeCheck(raw, accepted.type) != 0) return accepted.convert(object, arrays);
  }
  if (object.is_none() && may_be_pointer(parameter)) return static_cast<const void*>(nullptr);
  if (const auto number = is_memory_view(object) ? std::nullopt : to_scalar(object)) {
    // An array without dimensions is a value to any parameter but a pointer.
    if (parameter.kind != ParameterKind::pointer || !is_dlpack_array(object)) return *number;
  }

  if (const auto array = PyLong_Check(raw) ? std::nullopt : arrays.argument(object, takes, allows_gaps))
    return *array;
  // An object with getPtr() and __int__() is a handle of cuda.bindings.
  if (PyLong_Check(raw) || (nb::hasattr(object, "getPtr") && nb::hasattr(object, "__int__"))) {
    const nb::int_ number(object);
    if (const auto argument = from_int(number.ptr())) return *argument;
    if (parameter.kind == ParameterKind::floating || parameter.kind == ParameterKind::complex)
      return untyped(static_cast<double>(nb::float_(number)));
    throw std::overflow_error(
        cat(takes(), ", but was given an integer of more than 64 bits, which does not fit"));
  }
  throw ArgumentError(
      cat(takes(), ", but was given ", class_name(object),
          ". Kernels take buffers, device arrays, numbers, and NumPy or ctypes scalars and structs"));
}

}  // namespace

bool is_dlpack_array(nb::handle object) {
  if (!nb::hasattr(object, "__dlpack__")) return false;
  const nb::object scalar = find_imported("numpy", "generic");
  return scalar.is_none() || !nb::isinstance(object, scalar);
}

std::optional<Argument> to_scalar(nb::handle object) {
  PyObject* raw = object.ptr();
  if (PyBool_Check(raw)) return raw == Py_True;
  if (const auto scalar = from_buffer_protocol(raw)) return scalar;
  if (PyFloat_Check(raw)) return untyped(PyFloat_AS_DOUBLE(raw));
  if (PyComplex_Check(raw))
    return untyped(std::complex(PyComplex_RealAsDouble(raw), PyComplex_ImagAsDouble(raw)));
  return PyLong_Check(raw) ? from_int(raw) : std::nullopt;
}

void bind_allow_gaps(nb::module_& module) {
  static PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void*>(traverse_array_with_gaps)},
                                {0, nullptr}};
  nb::class_<ArrayWithGaps>(module, "allow_gaps",
                            "Lets a kernel take an array that is not dense, such as ``kv[:, :t]``.\n\n"
                            "The kernel gets the address of the first element, and has to know the strides. "
                            "The array is kept alive as any other.",
                            nb::type_slots(slots), nb::is_final())
      .def(nb::init<nb::object>(), nb::arg("array"));
}

void accept_as_argument(nb::handle type, Argument (*convert)(nb::handle, Operands&)) {
  g_accepted.push_back({reinterpret_cast<PyTypeObject*>(type.ptr()), convert});
}

[[gnu::hot]] void KernelArguments::convert(const Kernel& kernel, std::span<PyObject* const> objects) {
  const auto& code = detail::peek<KernelImpl>(kernel);
  if (objects.size() != code.parameters.size()) [[unlikely]]
    detail::throw_wrong_count(code, objects.size());
  const PyTypeObject* const buffer_type = g_accepted[0].type;
  Argument* argument = arguments_.resize_for_overwrite(objects.size());
  for (PyObject* object : objects) {
    const PyTypeObject* type = Py_TYPE(object);
    if (type == buffer_type) {
      *argument = detail::peek<detail::BufferImpl>(*nb::inst_ptr<Buffer>(object)).as_argument();
    } else if (type == &PyFloat_Type) {
      *argument = untyped(PyFloat_AS_DOUBLE(object));
    } else if (const auto integer = type == &PyLong_Type ? from_int(object) : std::nullopt) {
      *argument = *integer;
    } else if (const auto array = arrays_.borrow(object, !code.types.empty())) {
      *argument = *array;
    } else {
      *argument = from_other(code, argument - arguments_.data(), object, arrays_);
    }
    ++argument;
  }
}

}  // namespace tenure::python
