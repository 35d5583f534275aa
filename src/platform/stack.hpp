#pragma once

#include <cstdint>

namespace tenure::detail {

// The addresses from `begin` up to, but not including, `end`.
struct CodeRange {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
};

// The segment of a loaded library that holds `address`. It is empty if there is none.
CodeRange segment_of(const void* address) noexcept;
// Walks the calling thread's stack, and returns true if any of its frames runs code in `range`.
bool is_on_the_stack(CodeRange range) noexcept;

}  // namespace tenure::detail
