#include "bindings/interop/dtype.hpp"

#include <dlpack.h>

#include <algorithm>
#include <charconv>

#include "base/text.hpp"
#include "bindings/base/bytes.hpp"
#include "bindings/base/convert.hpp"
#include "bindings/base/imports.hpp"

namespace tenure::python {
namespace {

using detail::cat;

struct Known {
  std::string_view name;
  std::uint8_t code;
  std::uint8_t bits;
  // This omits the byte order. It is empty for the types that ml_dtypes adds to NumPy.
  std::string_view typestr = {};
  const char* format = nullptr;

  DataType type() const { return {static_cast<DataType::Code>(code), bits}; }
};

constexpr Known kKnown[] = {
    {"bool", kDLBool, 8, "b1", "?"},
    {"int8", kDLInt, 8, "i1", "b"},
    {"int16", kDLInt, 16, "i2", "h"},
    {"int32", kDLInt, 32, "i4", "i"},
    {"int64", kDLInt, 64, "i8", "l"},
    {"uint8", kDLUInt, 8, "u1", "B"},
    {"uint16", kDLUInt, 16, "u2", "H"},
    {"uint32", kDLUInt, 32, "u4", "I"},
    {"uint64", kDLUInt, 64, "u8", "L"},
    {"float16", kDLFloat, 16, "f2", "e"},
    {"float32", kDLFloat, 32, "f4", "f"},
    {"float64", kDLFloat, 64, "f8", "d"},
    {"complex64", kDLComplex, 64, "c8", "Zf"},
    {"complex128", kDLComplex, 128, "c16", "Zd"},
    {"bfloat16", kDLBfloat, 16},
    {"float8_e3m4", kDLFloat8_e3m4, 8},
    {"float8_e4m3", kDLFloat8_e4m3, 8},
    {"float8_e4m3b11fnuz", kDLFloat8_e4m3b11fnuz, 8},
    {"float8_e4m3fn", kDLFloat8_e4m3fn, 8},
    {"float8_e4m3fnuz", kDLFloat8_e4m3fnuz, 8},
    {"float8_e5m2", kDLFloat8_e5m2, 8},
    {"float8_e5m2fnuz", kDLFloat8_e5m2fnuz, 8},
    {"float8_e8m0fnu", kDLFloat8_e8m0fnu, 8},
};
static_assert(sizeof(long) == 8);

template <class Value, class Projection>
const Known* find(const Value& value, Projection projection) {
  const Known* known = std::ranges::find(kKnown, value, projection);
  return known != std::end(kKnown) ? known : nullptr;
}

// This avoids dtype.name, for which NumPy imports a module at each call. See Note [Imports].
const Known* find_dtype(nb::handle dtype) {
  if (!is_true(dtype.attr("isnative"))) return nullptr;
  const std::string scalar = to_bytes(dtype.attr("type").attr("__name__"), "a type's name");
  if (const Known* known = find(std::string_view(scalar), &Known::name)) return known;
  const std::string typestr = to_bytes(dtype.attr("str"), "a dtype's typestr");
  return find(std::string_view(typestr).substr(1), &Known::typestr);
}

}  // namespace

void bind_dtypes(nb::module_& module) {
  module.def(
      "_numpy_dtype", [](nb::handle value) { return import_from("numpy", "dtype")(value); },
      nb::arg("value").none(), "numpy.dtype(value), during module teardown too.");
  module.def(
      "_dtype_name",
      [](nb::handle dtype) {
        const Known* known = find_dtype(dtype);
        return known != nullptr ? from_text(known->name) : nb::str(dtype.attr("str"));
      },
      "The name of a NumPy dtype that DLPack has too, or else its typestr.");
}

ElementType to_element_type(nb::handle value) {
  if (value.is_none()) throw_wrong_type("dtype", "a data type or its name", value);
  if (const bool of_torch = class_name(value) == "torch.dtype"; of_torch || nb::isinstance<nb::str>(value)) {
    const std::string text = to_bytes(nb::str(value), "dtype");
    std::string_view name = text;
    if (of_torch) name.remove_prefix(name.find('.') + 1);
    if (const Known* known = find(name, &Known::name)) return {known->type()};
  }
  const nb::object dtype = import_from("numpy", "dtype")(value);
  if (is_true(dtype.attr("hasobject")))
    throw ArgumentError("an array of Python objects cannot be in a buffer");
  const Known* known = find_dtype(dtype);
  return {known != nullptr ? known->type() : DataType::opaque(nb::cast<std::size_t>(dtype.attr("itemsize"))),
          dtype};
}

nb::object to_numpy_dtype(DataType type) {
  const nb::object dtype = import_from("numpy", "dtype");
  if (type.code == DataType::Code::opaque) return dtype(typestr_of(type).c_str());
  const Known* known = find(DataType{type.code, type.bits}, &Known::type);
  if (known == nullptr) {
    throw NotImplementedError(cat("NumPy has no dtype for DLPack's type ", static_cast<int>(type.code),
                                  " of ", int{type.bits}, " bits"));
  }
  nb::object scalar = nb::str(known->name.data(), known->name.size());
  if (known->typestr.empty()) {
    try {
      scalar = import_from("ml_dtypes", std::string(known->name).c_str());
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_ImportError)) throw;
      throw NotImplementedError(
          cat("NumPy has a dtype for ", known->name, " only with the package ml_dtypes"));
    }
  }
  return type.lanes == 1 ? dtype(scalar) : dtype(nb::make_tuple(scalar, nb::make_tuple(type.lanes)));
}

std::string_view name_of(DataType type) {
  const Known* known = find(type, &Known::type);
  return known != nullptr ? known->name : "";
}

DataType parse_typestr(std::string_view typestr) {
  std::size_t count = 0;
  if (typestr.size() > 2) std::from_chars(typestr.data() + 2, typestr.data() + typestr.size(), count);
  if (count == 0 || typestr[1] == 'O')
    throw nb::buffer_error(cat("cannot view elements of type '", typestr, "'").c_str());
  const Known* known = typestr[0] != '>' || count == 1 ? find(typestr.substr(1), &Known::typestr) : nullptr;
  return known != nullptr ? known->type() : DataType::opaque(typestr[1] == 'U' ? 4 * count : count);
}

std::string typestr_of(DataType type) {
  const Known* known = find(type, &Known::type);
  if (known == nullptr || known->typestr.empty()) return cat("|V", type.size());
  return cat(type.size() == 1 ? "|" : "<", known->typestr);
}

const char* format_of(DataType type) {
  const Known* known = find(type, &Known::type);
  return known != nullptr ? known->format : nullptr;
}

}  // namespace tenure::python
