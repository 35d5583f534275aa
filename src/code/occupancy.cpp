#include "code/kernel.hpp"
#include "code/launch_config.hpp"
#include "stream/stream.hpp"
#include "tenure/device.hpp"

namespace tenure {

using namespace detail;

namespace {

// The kernel as a function of one context, which is current for as long as this lives.
class Loaded {
 public:
  Loaded(const KernelOccupancy& occupancy, ContextState& context)
      : self_(acquire<Child<KernelImpl>>(occupancy)), scope_(&context) {
    cu::KernelGetFunction(&function, self_->parent.handle);
  }
  explicit Loaded(const KernelOccupancy& occupancy) : Loaded(occupancy, ContextState::any()) {}

  CUfunction function = nullptr;

 private:
  Hold<Child<KernelImpl>> self_;
  DriverScope scope_;
};

KernelOccupancy::BlockSize block_size(const KernelOccupancy& occupancy, CUoccupancyB2DSize needed,
                                      std::size_t bytes, int limit) {
  const Loaded kernel(occupancy);
  KernelOccupancy::BlockSize size;
  cu::OccupancyMaxPotentialBlockSize(&size.min_grid_size, &size.max_block_size, kernel.function, needed,
                                     bytes, limit);
  return size;
}

template <class Function>
int ask_about_clusters(Function& function, const KernelOccupancy& occupancy, const LaunchConfig& config,
                       const Stream& stream) {
  const auto target = StreamImpl::resolve(stream);
  const Loaded kernel(occupancy, *target->context());
  NativeConfig native(config);
  native.config.hStream = target->queue().flushed();
  int answer = 0;
  function(&answer, kernel.function, &native.config);
  return answer;
}

}  // namespace

int KernelOccupancy::max_active_blocks_per_multiprocessor(int block_size,
                                                          std::size_t dynamic_shared_memory_size) const {
  const Loaded kernel(*this);
  int blocks = 0;
  cu::OccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel.function, block_size,
                                                dynamic_shared_memory_size);
  return blocks;
}

KernelOccupancy::BlockSize KernelOccupancy::max_potential_block_size(std::size_t dynamic_shared_memory_needed,
                                                                     int block_size_limit) const {
  return block_size(*this, nullptr, dynamic_shared_memory_needed, block_size_limit);
}

KernelOccupancy::BlockSize KernelOccupancy::max_potential_block_size_with(SharedMemoryForBlock needed,
                                                                          int block_size_limit) const {
  return block_size(*this, needed, 0, block_size_limit);
}

std::size_t KernelOccupancy::available_dynamic_shared_memory_per_block(int num_blocks_per_multiprocessor,
                                                                       int block_size) const {
  const Loaded kernel(*this);
  std::size_t bytes = 0;
  cu::OccupancyAvailableDynamicSMemPerBlock(&bytes, kernel.function, num_blocks_per_multiprocessor,
                                            block_size);
  return bytes;
}

int KernelOccupancy::max_potential_cluster_size(const LaunchConfig& config, const Stream& stream) const {
  return ask_about_clusters(cu::OccupancyMaxPotentialClusterSize, *this, config, stream);
}

int KernelOccupancy::max_active_clusters(const LaunchConfig& config, const Stream& stream) const {
  return ask_about_clusters(cu::OccupancyMaxActiveClusters, *this, config, stream);
}

}  // namespace tenure
