#pragma once

#include <string>

#include "bindings/base/interpreter.hpp"
#include "tenure/error.hpp"

namespace tenure::python {

// Translates the runtime's exceptions, and turns its warnings into CUDAWarning.
void install_errors();

// Sets the Python error for the C++ exception that is being handled. A function that CPython calls directly
// calls this in its catch block, and then returns null.
void raise_current_exception() noexcept;

// Returns the name of the object's class, such as "int" or "torch.Tensor".
std::string class_name(nb::handle object);
// Raises a TypeError that reads "<what> must be <expected>, got <the class of given>".
[[noreturn]] void throw_wrong_type(const char* what, const char* expected, nb::handle given);
// Raises a RangeError, which is both a ValueError and an OverflowError.
[[noreturn]] void throw_out_of_range(const std::string& message);
// Raises the class of that name in tenure._errors.
[[noreturn]] void throw_python_error(const char* name, const std::string& message);

}  // namespace tenure::python
