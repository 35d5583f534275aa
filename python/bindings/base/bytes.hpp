// Converts between Python's str, bytes and paths and the runtime's strings, which need not be UTF-8.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "bindings/base/errors.hpp"

namespace tenure::python {

// Copies a bytes-like object. Returns nothing for any other object.
std::optional<std::string> try_bytes(nb::handle value);
// Copies a bytes-like object, or encodes a str as UTF-8. `what` names the value in errors.
std::string to_bytes(nb::handle value, const char* what);
// Like to_bytes(), but also accepts an os.PathLike.
std::string to_path(nb::handle value, const char* what);
inline nb::bytes from_bytes(std::string_view bytes) { return nb::bytes(bytes.data(), bytes.size()); }
// Decodes text for display, replacing any bytes that are not valid UTF-8.
nb::str from_text(std::string_view text);
// Decodes without loss: to_bytes() of the result gives the same bytes, even if they are not valid UTF-8.
nb::str from_path(std::string_view path);
// Returns the repr() of the str that from_path() gives.
std::string repr_of(std::string_view text);
// Returns repr(object), for a message. Prefer this to nb::repr().c_str(), whose result dies with the
// temporary str, and is null if that str has a lone surrogate.
std::string repr_of(nb::handle object);
// Returns str(object), with the same advantages.
std::string str_of(nb::handle object);

}  // namespace tenure::python
