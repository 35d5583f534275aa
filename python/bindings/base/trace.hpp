// With TENURE_TRACE=1, each resource records the line of the user's code that created it.
#pragma once

namespace tenure::python {

// Returns true if TENURE_TRACE asks for tracing or CUDA_LAUNCH_BLOCKING needs it, and prepares for it. Needs
// the GIL.
bool init_tracing();
// Records the innermost line outside Tenure's package that this thread is running. Needs the GIL.
void remember_line() noexcept;
// Returns the line that this thread recorded last, or null. The string is never freed.
const char* remembered_line() noexcept;

}  // namespace tenure::python
