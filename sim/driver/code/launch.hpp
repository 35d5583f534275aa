#pragma once

#include "driver/code/library.hpp"

namespace sim {

using LaunchAttributes = std::map<CUlaunchAttributeID, CUlaunchAttributeValue>;

class KernelTask : public Task {
 public:
  // Checks the launch, copies its arguments and loads the kernel, which may wait for the device.
  KernelTask(const CUDA_KERNEL_NODE_PARAMS_v3& params, LaunchAttributes attributes, const Context& context);
  KernelTask(const KernelTask&) = delete;
  KernelTask& operator=(const KernelTask&) = delete;

  void run(Execution& execution) const override;
  CUgraphNodeParams describe() const override;
  std::string summary() const override;

  const LaunchAttributes attributes;

 private:
  void check_shape(const Context& context);
  void copy_arguments();

  CUDA_KERNEL_NODE_PARAMS_v3 params_;
  std::shared_ptr<const Entry> entry_;
  int device_;
  const char* name_;
  ptx::Launch launch_;
  std::vector<std::byte> arguments_;
  std::vector<void*> argument_addresses_;
  // Also tells which load of the code it is for.
  std::shared_ptr<const std::vector<std::uint64_t>> variables_;
};

LaunchAttributes attributes_of(const CUlaunchConfig& config);
int max_cluster_size(const Entry& entry, const Device& device);
// Zeros for a launch without clusters.
ptx::Dim3 cluster_of(const Entry& entry, const Device& device, const LaunchAttributes& attributes);

}  // namespace sim
