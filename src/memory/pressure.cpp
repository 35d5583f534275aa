#include "memory/pressure.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "lifetime/reaper.hpp"
#include "memory/budgets.hpp"
#include "memory/cache.hpp"
#include "memory/drain.hpp"
#include "memory/pool_trim.hpp"
#include "report/holders.hpp"
#include "tenure/lifetime.hpp"

namespace tenure::detail {
namespace {

std::string largest_holders(std::vector<ResourceInfo> resources) {
  constexpr std::size_t kMaxHolders = 5;
  // The size of code is that of its file.
  std::erase_if(resources, [](const ResourceInfo& info) { return info.kind == "loaded code"; });
  const std::vector<HolderGroup> groups = group_holders(resources);
  if (groups.size() == 1 && groups.front().name.empty() && groups.front().frames.empty())
    return ". To see who holds the memory, give buffers a name or set TENURE_TRACE=1";
  std::string text;
  for (std::size_t index = 0; index < std::min(groups.size(), kMaxHolders); ++index) {
    const HolderGroup& group = groups[index];
    text += cat(index == 0 ? ". The largest holders: " : "; ", byte_size(group.bytes), " in ",
                group.count > 1 ? cat(group.count, " x ") : "", group.name.empty() ? "a buffer" : group.name,
                group.frames.empty() ? "" : " at " + group.frames.front());
  }
  return printable(text);
}

[[noreturn]] void throw_out_of_memory(const Request& request) {
  std::size_t in_use = 0;
  std::size_t parked = 0;
  std::vector<ResourceInfo> resources = report();
  std::erase_if(resources, [&](const ResourceInfo& info) {
    return info.id == reinterpret_cast<std::uintptr_t>(request.record);
  });
  for (const ResourceInfo& info : resources) {
    if (info.kind == "Buffer") (info.state == ResourceInfo::State::live ? in_use : parked) += info.bytes;
  }
  std::size_t free = 0;
  std::size_t total = 0;
  const DriverScope scope(&request.context);
  cu::MemGetInfo(&free, &total);
  const std::string limit =
      request.limit > 0 && request.limit != total ? "; the limit is " + byte_size(request.limit) : "";
  throw_cuda_error(
      CUDA_ERROR_OUT_OF_MEMORY, request.function.name(),
      cat("out of memory: asked for ", byte_size(request.size), " (", request.size, " bytes)", limit,
          ". Our buffers on all devices and the host have ", byte_size(in_use), " in use and ",
          byte_size(parked), " parked; device ", request.context.device(), " has ", byte_size(free),
          " free of ", byte_size(total), largest_holders(std::move(resources))));
}

}  // namespace

bool wait_for_host_memory(std::size_t taken, std::size_t size) {
  if (size >= host_memory() || taken + size <= host_memory() / 4) return false;
  if (Reaper::get().wait_for_any()) return true;
  if (Cache::stalling().is_past_share()) {
    Timeline::wait_for_all(Clock::duration::max());
    Cache::stalling().evict();
  }
  return false;
}

void allocate_patiently(const Request& request, FunctionRef<void()> attempt) {
  const auto succeeds = [&] {
    try {
      attempt();
      return true;
    } catch (const CudaError& error) {
      if (error.code() != CUDA_ERROR_OUT_OF_MEMORY) throw;
      return false;
    }
  };
  choose_default_budgets(request.context.device());
  if (succeeds()) [[likely]]
    return;
  if (request.limit > 0 && request.size > request.limit) throw_out_of_memory(request);

  Reaper& reaper = Reaper::get();
  do {
    Cache::evict_reusable();
    if (succeeds()) return;
  } while (reaper.wait_for_any());
  interpreter().collect_garbage();
  release_dropped();
  // A free that waits in a stream's order is not parked, but only its own pool can count on it.
  for (Timeline* timeline : Timeline::all()) timeline->wait(timeline->work_before_last_free());
  trim_pools({});
  if (succeeds()) return;
  if (!Timeline::override_presumed_uses()) throw_out_of_memory(request);
  allocate_patiently(request, attempt);
}

}  // namespace tenure::detail
