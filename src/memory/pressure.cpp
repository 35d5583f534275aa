#include "memory/pressure.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "lifetime/cache.hpp"
#include "lifetime/reaper.hpp"
#include "tenure/lifetime.hpp"

namespace tenure::detail {
namespace {

[[noreturn]] void throw_out_of_memory(const Request& request) {
  std::size_t in_use = 0;
  std::size_t parked = 0;
  for (const ResourceInfo& info : report()) {
    if (info.kind == "Buffer") (info.state == ResourceInfo::State::live ? in_use : parked) += info.bytes;
  }
  if (request.has_record) in_use -= std::min(in_use, request.size);
  std::size_t free = 0;
  std::size_t total = 0;
  const DriverScope scope(&request.context);
  cu::MemGetInfo(&free, &total);
  const std::string limit =
      request.limit > 0 && request.limit != total ? "; the limit is " + byte_size(request.limit) : "";
  throw_cuda_error(
      CUDA_ERROR_OUT_OF_MEMORY, request.function.name(),
      cat("out of memory: asked for ", byte_size(request.size), " (", request.size, " bytes)", limit,
          ". Our buffers have ", byte_size(in_use), " in use and ", byte_size(parked), " parked; device ",
          request.context.device(), " has ", byte_size(free), " free of ", byte_size(total)));
}

}  // namespace

bool wait_for_host_memory(std::size_t taken, std::size_t size) {
  return size < host_memory() && taken + size > host_memory() / 4 && Reaper::get().wait_for_any();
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
  if (succeeds()) [[likely]]
    return;
  if (request.limit > 0 && request.size > request.limit) throw_out_of_memory(request);

  Reaper& reaper = Reaper::get();
  do {
    Cache::evict_everywhere([](const Resource&) { return true; });
    if (succeeds()) return;
  } while (reaper.wait_for_any());
  interpreter().collect_garbage();
  reaper.drain();
  // A free that waits in a stream's order is not parked, but only its own pool can count on it.
  for (Timeline* timeline : Timeline::all()) timeline->wait(timeline->work_before_last_free());
  if (succeeds()) return;
  if (!Timeline::override_presumed_uses()) throw_out_of_memory(request);
  allocate_patiently(request, attempt);
}

}  // namespace tenure::detail
