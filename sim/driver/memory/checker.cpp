#include "driver/memory/checker.hpp"

#include <algorithm>
#include <set>

#include "driver/memory/races.hpp"

namespace sim {
namespace {

using sim::name_of;

std::string name_of(const Use& use) { return text(use.user, " on ", use.stamp.timeline->name); }

std::string name_of(const Release& release) {
  const auto& timeline = release.clock.own.timeline;
  return text(plain_name(release.call), " on ", timeline ? timeline->name : "the host");
}

std::string unordered_free(const Allocation& allocation, const Release& release, const Use& use) {
  return text("free not ordered after a use: ", name_of(allocation), " was freed by ", name_of(release),
              ", and nothing orders that after its use by ", name_of(use));
}

std::string stray(std::uint64_t address) {
  constexpr std::uint64_t near = 2 * red_zone;
  auto before = first_allocation_in(address - std::min(address, near), address);
  while (before && before->end() < address) {
    const auto closer = first_allocation_in(before->end(), address);
    if (!closer) break;
    before = closer;
  }
  const auto after = first_allocation_in(address, address + near);
  if (after && (!before || after->begin - address < address - before->end())) {
    return text(after->begin - address, " bytes before ", name_of(*after));
  }
  if (before) return text(address - before->end(), " bytes past the end of ", name_of(*before));
  return is_device_address(address) ? "in no allocation, or in one freed long ago"
                                    : "in no memory that CUDA knows";
}

// Empty where the access is legal.
std::string judge(const Execution& execution, const Accessor& accessor, const Allocation* allocation,
                  std::uint64_t address, std::size_t size, bool write) {
  const Use use{execution.clock.own, accessor.name};
  const auto action = [&] {
    return text(name_of(use), write ? " wrote to " : " read from ", Hex{address}, ", ");
  };
  if (!allocation) return text("access out of bounds: ", action(), stray(address));
  if (size > allocation->end() - address) {
    return text("access out of bounds: ", action(), "across the end of ", name_of(*allocation));
  }
  // A kernel's free takes effect at once, for that kernel too. The host's may be far ahead of the device.
  const bool by_host = allocation->origin != Allocation::Origin::heap;
  for (const Release& release : allocation->releases) {
    if (by_host && release.clock.covers(use.stamp)) continue;
    if (by_host && execution.sequence < release.sequence) return unordered_free(*allocation, release, use);
    return text("use after free: ", action(), "in ", name_of(*allocation), ", which was freed by ",
                name_of(release));
  }
  if (allocation->source && allocation->source->revoked(*allocation)) {
    return text("use after free: ", action(), "in ", name_of(*allocation), ", which its exporter has freed");
  }
  if (accessor.device != any_device && !allocation->allows(accessor.device, write)) {
    return text("access without permission: ", action(), "in ", name_of(*allocation), ", to which device ",
                accessor.device, " has no such access");
  }
  return {};
}

void note(Allocation& allocation, const Use& use) {
  std::erase_if(allocation.uses, [&, length = allocation.uses.size()](const Use& earlier) {
    return earlier.stamp.timeline == use.stamp.timeline || earlier.stamp.forgettable(length);
  });
  allocation.uses.push_back(use);
}

}  // namespace

std::string name_of(const Allocation& allocation) {
  constexpr std::array origins{"device", "pinned", "registered", "managed", "pool",
                               "graph",  "mapped", "variable",   "array",   "malloc"};
  return text("the ", allocation.size, "-byte ", origins[static_cast<int>(allocation.origin)], " allocation ",
              allocation.name.empty() ? "" : text("'", allocation.name, "' "), "at ", Hex{allocation.begin},
              allocation.birthplace ? text(" (allocated on ", allocation.birthplace->name, ")") : "");
}

const char* intern(const std::string& name) {
  return immortal<std::set<std::string>>().insert(name).first->c_str();
}

std::optional<ptx::Region> reach(Execution& execution, const Accessor& accessor, std::uint64_t address,
                                 std::size_t size, bool write) {
  Allocation* allocation = allocation_as_of(address, execution.sequence);
  if (const std::string finding = judge(execution, accessor, allocation, address, size, write);
      !finding.empty()) {
    report(execution.device, finding);
    return std::nullopt;
  }
  note(*allocation, {execution.clock.own, accessor.name});
  execution.held.insert(allocation->storage);
  const std::size_t offset = address - allocation->begin;
  const auto [begin, end] =
      allocation->pattern
          ? allocation->pattern->prepare(allocation->host, allocation->capacity(), {offset, offset + size})
          : LazyPattern::Range{0, allocation->size};
  return ptx::Region{allocation->begin + begin, allocation->begin + std::min(end, allocation->size),
                     allocation->host + begin, shadow_of(*allocation, execution)};
}

bool release(Allocation& allocation, const Clock& clock, const char* call) {
  const Release& release = allocation.releases.emplace_back(Release{clock, call, next_sequence()});
  retire_shadow(allocation);
  for (const Use& use : allocation.uses) {
    if (use.stamp.glimpsed() || clock.covers(use.stamp)) continue;
    report(device_at(use.stamp.timeline->device), unordered_free(allocation, release, use));
    return false;
  }
  return true;
}

std::string double_free(const Allocation& allocation, std::string_view again_by) {
  return text("double free: ", name_of(allocation), " was freed by ", name_of(allocation.releases.back()),
              ", and again by ", again_by);
}

void report_double_free(const Allocation& allocation) {
  report_and_fail(CUDA_ERROR_INVALID_VALUE, double_free(allocation, plain_name(this_thread().call)));
}

}  // namespace sim

using namespace sim;

// For a cache above the driver, whose reuse of a block the checker would miss. Both marking and unmarking
// count as a free in the stream's order, and unmarking puts a new allocation in its place.
extern "C" [[gnu::visibility("default")]] CUresult tenureSimMarkCached(CUdeviceptr address, CUstream handle,
                                                                       int cached) {
  return api([&] {
    const auto allocation = allocation_to_free(address);
    const auto stream = handle ? stream_of(handle) : nullptr;
    const bool was_cached = !allocation->releases.empty();
    if (cached && was_cached) report_double_free(*allocation);
    require(cached || was_cached, "the allocation is not marked as cached");
    // Its next user must follow the earlier ones too.
    release(*allocation, stream ? stream->next_clock() : Clock{});
    if (cached) return;
    Allocation successor = *allocation;
    successor.uses.clear();
    successor.releases.clear();
    successor.birthplace = stream ? stream->clock().own.timeline : nullptr;
    allocation->source.reset();
    add_allocation(std::move(successor));
  });
}

// Names the allocations that lie wholly within a range, for reports. They keep the name until they are
// reused. A host function may call it.
extern "C" [[gnu::visibility("default")]] CUresult tenureSimNameMemory(CUdeviceptr address, size_t size,
                                                                       const char* name) {
  if (!name || is_forked_child()) return CUDA_ERROR_INVALID_VALUE;
  const std::lock_guard lock(driver_lock());
  const std::uint64_t end = address + size;
  for (std::uint64_t next = address; next < end;) {
    const auto allocation = first_allocation_in(next, end);
    if (!allocation) break;
    if (!allocation->freed && allocation->begin >= address && allocation->end() <= end)
      allocation->name = name;
    next = std::max(next + 1, allocation->end());
  }
  return CUDA_SUCCESS;
}
