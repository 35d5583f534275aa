#include "code/launch_config.hpp"

#include <limits>

#include "base/text.hpp"
#include "driver/fault.hpp"
#include "driver/library.hpp"
#include "tenure/device.hpp"

namespace tenure {

void Dim3::refuse(long long extent) {
  throw std::invalid_argument(detail::cat("the extents of a grid, a cluster and a block must be from 1 to ",
                                          std::numeric_limits<std::uint32_t>::max(), ", got ", extent));
}

LaunchConfig LaunchConfig::for_elements(std::size_t count, std::size_t block) {
  constexpr std::size_t kMaxBlocks = std::numeric_limits<std::int32_t>::max();
  LaunchConfig config{.block = block};
  const std::size_t blocks = count / block + (count % block != 0 ? 1 : 0);
  if (blocks > kMaxBlocks) {
    throw std::invalid_argument(detail::cat(count, " elements need ", blocks, " blocks of ", block,
                                            " threads, but a grid has at most ", kMaxBlocks));
  }
  config.grid.x = blocks;
  return config;
}

namespace detail {
namespace {

using Extents = std::array<std::uint64_t, 3>;

Extents extents(Dim3 size) { return {size.x, size.y, size.z}; }
std::uint64_t volume(const Extents& size) { return size[0] * size[1] * size[2]; }

Extents blocks_in_grid(const LaunchConfig& config) {
  Extents blocks = extents(config.grid);
  for (std::size_t axis = 0; axis < 3; ++axis) blocks[axis] *= extents(config.cluster.value_or(Dim3()))[axis];
  return blocks;
}

// Past 32 bits it stays past every limit, so that the driver refuses it.
unsigned saturated(std::uint64_t value) {
  return std::min<std::uint64_t>(value, std::numeric_limits<unsigned>::max());
}

std::string over(std::uint64_t asked, std::string_view what, std::string_view limit, std::uint64_t most) {
  return asked > most ? cat("it asks for ", asked, " ", what, ", but ", limit, " is ", most) : "";
}

// Empty where no limit is found to be exceeded.
std::string exceeded_limit(const LaunchConfig& config, KernelImpl& kernel, ContextState& context) {
  const DriverScope scope(&context);
  const DeviceProperties device = Device(context.device()).properties();
  const auto attribute = [&](CUfunction_attribute which) {
    int value = 0;
    cu::KernelGetAttribute(&value, which, kernel.handle, context.device());
    return value;
  };
  const Extents block = extents(config.block);
  const Extents grid = blocks_in_grid(config);
  const std::uint64_t shared = config.shmem_size;
  const std::uint64_t cluster = volume(extents(config.cluster.value_or(Dim3())));
  const bool large_clusters =
      config.cluster && attribute(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) != 0;
  for (const std::string& found : {
           over(volume(block), "threads in a block", "the device's max_threads_per_block",
                device.max_threads_per_block()),
           over(block[0], "threads along x", "the device's max_block_dim_x", device.max_block_dim_x()),
           over(block[1], "threads along y", "the device's max_block_dim_y", device.max_block_dim_y()),
           over(block[2], "threads along z", "the device's max_block_dim_z", device.max_block_dim_z()),
           over(grid[0], "blocks along x", "the device's max_grid_dim_x", device.max_grid_dim_x()),
           over(grid[1], "blocks along y", "the device's max_grid_dim_y", device.max_grid_dim_y()),
           over(grid[2], "blocks along z", "the device's max_grid_dim_z", device.max_grid_dim_z()),
           over(volume(block), "threads in a block", "the kernel's max_threads_per_block",
                attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)),
           over(shared, "bytes of dynamic shared memory", "the device's max_shared_memory_per_block_optin",
                device.max_shared_memory_per_block_optin()),
           over(shared, "bytes of dynamic shared memory",
                "the kernel's max_dynamic_shared_size_bytes (which its attributes can raise)",
                attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)),
           over(cluster, "blocks in a cluster", "the largest cluster size", large_clusters ? 16 : 8),
       }) {
    if (!found.empty()) return found;
  }
  if (config.cluster && !device.cluster_launch())
    return "it asks for clusters, but the device has no cluster_launch";
  if (!config.is_cooperative) return "";
  CUfunction function = nullptr;
  int resident = 0;
  cu::KernelGetFunction(&function, kernel.handle);
  cu::OccupancyMaxActiveBlocksPerMultiprocessor(&resident, function, static_cast<int>(volume(block)), shared);
  return over(volume(grid), "blocks", "the most that a cooperative launch can keep resident",
              std::uint64_t{1} * resident * device.multiprocessor_count());
}

}  // namespace

void NativeConfig::add_options(const LaunchConfig& from) {
  config.sharedMemBytes = saturated(from.shmem_size);
  config.attrs = attributes_.data();
  const auto add = [&](CUlaunchAttributeID id) -> CUlaunchAttributeValue& {
    return (attributes_[config.numAttrs++] = {.id = id}).value;
  };
  if (from.cluster) {
    add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {from.cluster->x, from.cluster->y,
                                                             from.cluster->z};
    const Extents blocks = blocks_in_grid(from);
    config.gridDimX = saturated(blocks[0]);
    config.gridDimY = saturated(blocks[1]);
    config.gridDimZ = saturated(blocks[2]);
  }
  if (from.is_cooperative) add(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative = 1;
  if (from.cluster_scheduling_policy_preference) {
    add(CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE).clusterSchedulingPolicyPreference =
        static_cast<CUclusterSchedulingPolicy>(*from.cluster_scheduling_policy_preference);
  }
  if (from.priority != 0) add(CU_LAUNCH_ATTRIBUTE_PRIORITY).priority = from.priority;
  if (from.programmatic_stream_serialization) {
    add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION).programmaticStreamSerializationAllowed = 1;
  }
}

void throw_launch_error(CUresult code, const DriverFunction& function, const LaunchConfig& config,
                        KernelImpl& kernel, ContextState& context) {
  if (is_fault(code)) function.check(code);
  const CudaError plain = DriverLibrary::get().error(code, function.name());
  std::string limit;
  try {
    limit = exceeded_limit(config, kernel, context);
  } catch (const CudaError&) {  // NOLINT(bugprone-empty-catch): the launch's own error is the one to give.
  }
  const std::string prefix = cat("cannot launch kernel '", kernel.name(), "': ");
  if (limit.empty()) throw CudaError(code, plain.call(), prefix + plain.what());
  if (code == CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE) throw std::invalid_argument(prefix + limit);
  throw_cuda_error(code, function.name(), prefix + limit);
}

}  // namespace detail
}  // namespace tenure
