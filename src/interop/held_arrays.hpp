// Note [Held arrays]
// Another library's memory is safe under our work as long as we keep the object that owns it. Dropping that
// reference after each launch would cost a fence each time. So the resource that keeps the object lives until
// the reaper next runs, and launches until then only stamp it.
//
// The owner's allocator cannot wait for us, so a host that runs ahead would run it out of memory. Instead a
// launch waits for older work, once the arrays that nobody but us refers to have reached a budget.
#pragma once

#include <cstddef>

#include "lifetime/resource.hpp"
#include "tenure/handle.hpp"

namespace tenure::detail {

// An object of another language that keeps an array's memory.
struct ArrayOwner {
  Owner object;
  std::size_t bytes;
  // How many references to the object are ours for the sake of this work, `object` included.
  std::size_t own_references;
  // Counts all references to the object. It runs on the thread that asked for a hold.
  std::size_t (*count_references)(const void* object);
};

// Returns the live resource that keeps the object, if there is one that other work may share.
Hold<Resource> find_held_array(const void* object);
// Returns a resource that keeps the object until the work that stamps it has ended. It may first wait for
// older work, for a bounded time, and a signal's handler may throw meanwhile. `operation_bytes` is the size
// of the arrays that the caller's operation has already. Call it under no lock but the interpreter's.
Hold<Resource> hold_array(ArrayOwner owner, std::size_t operation_bytes);
// Notes the size of all the arrays of one operation, which the budget has to allow for twice.
void note_operation_bytes(std::size_t bytes) noexcept;
// The size that a resource from the functions above was given.
std::size_t held_bytes(const Resource& held) noexcept;

}  // namespace tenure::detail
