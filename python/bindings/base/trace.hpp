// TENURE_TRACE=1: which line of the user's made each resource.
#pragma once

namespace tenure::python {

// Needs the interpreter's lock.
bool tracing_is_asked_for();
// Needs the interpreter's lock. Notes the innermost line outside our package that this thread is running.
void remember_line() noexcept;
// The line that this thread noted last, as a string that lasts, or null.
const char* remembered_line() noexcept;

}  // namespace tenure::python
