// What the bindings of another language need from the lifetime layer, beyond the public API.
#pragma once

#include "tenure/handle.hpp"

namespace tenure::detail {

// Throws what any call on the resource would throw if the handle is closed or the process has forked.
void require_open(const Handle& handle);
// Closes the resource without waiting, and reports a failure as a warning. The handle must not be empty.
void close_quietly(const Handle& handle) noexcept;

// Sets the function with which drain() runs the finalizers that an interpreter has left to its thread.
void set_finalizer_hook(void (*hook)()) noexcept;
// True if the driver has been loaded, or any resource exists that report() would list.
bool is_runtime_in_use();

}  // namespace tenure::detail
