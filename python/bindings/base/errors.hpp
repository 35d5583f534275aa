#pragma once

#include <string>

#include "bindings/base/interpreter.hpp"
#include "tenure/error.hpp"

namespace tenure::python {

// Translates the runtime's exceptions, and turns its warnings into CUDAWarning.
void install_errors();

// For a function that CPython calls directly: call it in a catch (...) block, and return null.
void raise_current_exception() noexcept;

// Such as "int" or "torch.Tensor".
std::string class_name(nb::handle object);
// "<what> must be <expected>, got <its type>", as a TypeError.
[[noreturn]] void throw_wrong_type(const char* what, const char* expected, nb::handle given);
// Both a ValueError and an OverflowError.
[[noreturn]] void throw_out_of_range(const std::string& message);

}  // namespace tenure::python
