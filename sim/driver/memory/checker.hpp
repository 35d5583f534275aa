// Checks that each use of memory precedes its release. Whichever of the two comes second finds the other, so
// the verdict doesn't depend on timing.
#pragma once

#include "driver/memory/allocation.hpp"
#include "ptx/engine.hpp"

namespace sim {

struct Accessor {
  const char* name;  // Must live for good: see intern().
  int device;        // Whose permissions apply; any_device for copies.
};

constexpr int any_device = -1;

const char* intern(const std::string& name);

std::string name_of(const Allocation& allocation);

// Notes a use, and returns a part of the allocation around it. Nothing where it is illegal, which is
// reported.
std::optional<ptx::Region> reach(Execution& execution, const Accessor& accessor, std::uint64_t address,
                                 std::size_t size, bool write);

// Notes that a call ends all uses at `clock`. False if an earlier use was reported.
bool release(Allocation& allocation, const Clock& clock, const char* call = this_thread().call);

std::string double_free(const Allocation& allocation, std::string_view again_by);
[[noreturn]] void report_double_free(const Allocation& allocation);

}  // namespace sim
