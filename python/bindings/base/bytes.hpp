// Between Python's str, bytes and paths and the runtime's strings, which need not be UTF-8.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "bindings/base/errors.hpp"

namespace tenure::python {

// A copy of a bytes-like object. Nothing for any other.
std::optional<std::string> try_bytes(nb::handle value);
// The same, or a str as UTF-8. `what` names it in errors.
std::string to_bytes(nb::handle value, const char* what);
// The same, or an os.PathLike.
std::string to_path(nb::handle value, const char* what);
inline nb::bytes from_bytes(std::string_view bytes) { return nb::bytes(bytes.data(), bytes.size()); }
// Bytes that are no UTF-8 are replaced.
nb::str from_text(std::string_view text);
// The inverse of to_bytes() for a str, whatever the bytes.
nb::str from_path(std::string_view path);
// The repr() of the str that from_path() gives.
std::string repr_of(std::string_view text);
// Python's repr() and str() of an object, for a message. Prefer them to nb::str::c_str(), whose result dies
// with its str, and is null if the str has a lone surrogate.
std::string repr_of(nb::handle object);
std::string str_of(nb::handle object);

}  // namespace tenure::python
