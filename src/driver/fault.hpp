// A kernel's fault fails every later call, cleanup's too. The user hears of it once: from the first call of
// theirs that fails, or else as one warning, at drain() or at exit.
#pragma once

#include <cuda.h>

#include <string>

namespace tenure::detail {

// Whether a context keeps returning this code once it has.
bool is_fault(CUresult code) noexcept;

// Returns what the message of an error with this code adds about the work that may have caused it. The text
// is empty unless the code is a fault.
std::string describe_fault(CUresult code);
// Sets the function that supplies that text. It runs whenever a call meets a fault, in cleanup too, and so
// before the fault makes the pending work count as ended.
void set_fault_describer(std::string (*describe)(CUresult)) noexcept;

// An error is on its way to the user. Does nothing unless it is a fault.
void note_raised(CUresult code) noexcept;
bool fault_was_raised() noexcept;
// Cleanup met the fault, and has kept quiet.
void note_unraised(CUresult code) noexcept;
void warn_of_unraised_fault() noexcept;
// The context that had the fault is gone.
void forget_fault() noexcept;

}  // namespace tenure::detail
