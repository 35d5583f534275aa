#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "tenure/cuda_types.hpp"
#include "tenure/handle.hpp"
#include "tenure/launch_config.hpp"

namespace tenure {

class Device;
class ObjectCode;
class Stream;

// What a kernel needs and allows on one device: the current one, unless chosen with []. Keeps its kernel
// alive.
class KernelAttributes : public Handle {
 public:
  KernelAttributes operator[](const Device& device) const;

#define TENURE_ATTRIBUTE(type, name, attribute) type name() const;
#include "tenure/kernel_attributes.def"
#undef TENURE_ATTRIBUTE
  // Whether device code can update a graph's node of this kernel. Needs a driver for CUDA 13.3.
  bool device_node_update_supported() const;

  // Lets launches ask for more dynamic shared memory than the 48 KiB that need no leave.
  void set_max_dynamic_shared_size_bytes(int bytes) const;
  // The share of the L1 cache to use as shared memory, from 0 to 100. With -1 the driver chooses.
  void set_preferred_shared_memory_carveout(int percent) const;
  // Lets launches ask for clusters of more than the 8 blocks that every device with clusters can run.
  void set_non_portable_cluster_size_allowed(bool allowed) const;

 private:
  int device_ = -1;
};

// How a kernel fills the current device. Keeps its kernel alive.
class KernelOccupancy : public Handle {
 public:
  struct BlockSize {
    int min_grid_size = 0;  // The fewest blocks that fill the device.
    int max_block_size = 0;
  };
  using SharedMemoryForBlock = std::size_t (*)(int block_size);

  int max_active_blocks_per_multiprocessor(int block_size, std::size_t dynamic_shared_memory_size) const;
  // A `block_size_limit` of zero is no limit.
  BlockSize max_potential_block_size(std::size_t dynamic_shared_memory_needed, int block_size_limit) const;
  BlockSize max_potential_block_size_with(SharedMemoryForBlock needed, int block_size_limit) const;
  std::size_t available_dynamic_shared_memory_per_block(int num_blocks_per_multiprocessor,
                                                        int block_size) const;
  int max_potential_cluster_size(const LaunchConfig& config, const Stream& stream) const;
  int max_active_clusters(const LaunchConfig& config, const Stream& stream) const;
};

struct ParamInfo {
  std::size_t offset = 0;
  std::size_t size = 0;
};

// A __global__ function, for any device. Keeps its code alive.
class Kernel : public Handle {
 public:
  // Another library's kernel, which must stay loaded.
  static Kernel from_handle(CUkernel handle);
  // One that was looked up in `code`.
  static Kernel from_handle(CUkernel handle, const ObjectCode& code);

  // The same kernel, with the types of its parameters declared as in C++: "float*, const __half*, int". Its
  // launches refuse an array of another type, and a read-only one for a pointer that is not to const. Throws
  // std::invalid_argument if the signature cannot be that of the kernel.
  Kernel with_signature(std::string_view signature) const;

  CUkernel handle() const;
  std::string name() const;
  std::size_t num_arguments() const;
  std::vector<ParamInfo> arguments_info() const;
  KernelAttributes attributes() const;
  KernelOccupancy occupancy() const;

  bool operator==(const Kernel& other) const;
};

}  // namespace tenure
