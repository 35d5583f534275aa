// How many blocks fit at once. Threads and shared memory decide it, since kernels have no registers here.
#include <algorithm>

#include "driver/code/launch.hpp"
#include "driver/queue/context.hpp"

namespace sim {
namespace {

constexpr std::size_t shared_bytes_per_multiprocessor = max_shared_bytes + reserved_shared_bytes;

int resident_blocks_for(const Entry& entry, const CUlaunchConfig& config) {
  const std::uint64_t threads = std::uint64_t{config.blockDimX} * config.blockDimY * config.blockDimZ;
  require(threads > 0 && threads <= max_threads_per_block, "the block is empty or too large");
  return resident_blocks(entry, device_for(entry), static_cast<int>(threads), config.sharedMemBytes);
}

}  // namespace

int resident_blocks(const Entry& entry, const Device& device, int threads, std::size_t dynamic_shared_bytes) {
  const std::size_t allowed = entry.attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, device);
  if (threads > max_threads_per_block || dynamic_shared_bytes > allowed) return 0;
  const std::size_t shared =
      round_up(entry.info().static_shared_bytes + dynamic_shared_bytes + reserved_shared_bytes, 128);
  return std::min<std::size_t>({max_blocks_per_multiprocessor,
                                max_threads_per_multiprocessor / round_up(threads, 32),
                                shared_bytes_per_multiprocessor / shared});
}

}  // namespace sim

using namespace sim;

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, CUfunction function, int threads,
                                                              size_t shared_bytes, unsigned flags) {
  return api([&] {
    const auto entry = entry_of(function);
    require(threads > 0 && flags <= CU_OCCUPANCY_DISABLE_CACHING_OVERRIDE,
            "the block is empty, or the flags unknown");
    arg(blocks) = resident_blocks(*entry, device_for(*entry), threads, shared_bytes);
  });
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads,
                                                     size_t shared_bytes) {
  return cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, function, threads, shared_bytes, 0);
}

CUresult cuOccupancyMaxPotentialBlockSizeWithFlags(int* grid, int* block, CUfunction function,
                                                   CUoccupancyB2DSize shared_bytes_for, size_t shared_bytes,
                                                   int limit, unsigned flags) {
  return api([&] {
    const auto entry = entry_of(function);
    const auto context = working_context();
    require(limit >= 0 && flags <= CU_OCCUPANCY_DISABLE_CACHING_OVERRIDE,
            "the limit is negative, or the flags unknown");
    const int most = limit ? std::min(limit, entry->max_threads()) : entry->max_threads();
    arg(grid) = arg(block) = 0;
    int best = 0;
    for (int warps = (most + 31) / 32; warps > 0; --warps) {
      const int threads = std::min(32 * warps, most);
      if (shared_bytes_for) {
        const Unlocked unlocked;
        shared_bytes = shared_bytes_for(threads);
      }
      const int blocks = resident_blocks(*entry, context->device, threads, shared_bytes);
      if (blocks * threads <= best) continue;
      best = blocks * threads;
      *block = threads;
      *grid = blocks * static_cast<int>(context->multiprocessor_count);
    }
  });
}

CUresult cuOccupancyMaxPotentialBlockSize(int* grid, int* block, CUfunction function,
                                          CUoccupancyB2DSize shared_bytes_for, size_t shared_bytes,
                                          int limit) {
  return cuOccupancyMaxPotentialBlockSizeWithFlags(grid, block, function, shared_bytes_for, shared_bytes,
                                                   limit, 0);
}

CUresult cuOccupancyAvailableDynamicSMemPerBlock(size_t* bytes, CUfunction function, int blocks,
                                                 int threads) {
  return api([&] {
    const auto entry = entry_of(function);
    const Device& device = device_for(*entry);
    require(blocks > 0 && threads > 0 && blocks <= resident_blocks(*entry, device, threads, 0),
            "that many blocks don't fit on a multiprocessor");
    // Like the real driver, this leaves out what each block reserves.
    const std::size_t share = shared_bytes_per_multiprocessor / blocks / 128 * 128;
    arg(bytes) =
        std::min<std::size_t>(share - entry->info().static_shared_bytes,
                              entry->attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, device));
  });
}

CUresult cuOccupancyMaxPotentialClusterSize(int* size, CUfunction function, const CUlaunchConfig* config) {
  return api([&] {
    const auto entry = entry_of(function);
    const int most = max_cluster_size(*entry, device_for(*entry));
    arg(size) = resident_blocks_for(*entry, arg(config)) ? most : 0;
  });
}

CUresult cuOccupancyMaxActiveClusters(int* clusters, CUfunction function, const CUlaunchConfig* config) {
  return api([&] {
    const auto entry = entry_of(function);
    const auto [x, y, z] = cluster_of(*entry, device_for(*entry), attributes_of(arg(config)));
    require(x > 0, "the configuration has no cluster", CUDA_ERROR_INVALID_CLUSTER_SIZE);
    arg(clusters) =
        resident_blocks_for(*entry, *config) * working_context()->multiprocessor_count / (x * y * z);
  });
}
