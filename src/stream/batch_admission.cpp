#include "stream/batch_admission.hpp"

#include <algorithm>

#include "stream/batch_step.hpp"

namespace tenure::detail {
namespace {

// Every device since compute capability 3.0 has these limits.
constexpr unsigned kMaxGridX = 0x7fffffff;
constexpr unsigned kMaxGridYZ = 65535;
constexpr std::size_t kMaxKinds = 4096;

}  // namespace

std::size_t BatchAdmission::Hash::operator()(const Kind& kind) const noexcept {
  return mix_hash(reinterpret_cast<std::uintptr_t>(kind.kernel),
                  std::uint64_t{kind.block[0]} << 32 | kind.block[1] << 16 | kind.block[2]);
}

BatchAdmission::Verdict BatchAdmission::judge(const Operation& operation, std::uint64_t& memory) const {
  memory = 0;
  if (const auto* launch = std::get_if<op::Launch>(&operation.what)) return judge(*launch);
  if (const auto* fill = std::get_if<op::Fill>(&operation.what))
    return is_own_device_memory(fill->to, fill->width * fill->count, memory) ? Verdict::hold
                                                                             : Verdict::direct;
  const auto& copy = std::get<op::Copy>(operation.what);
  const bool on_device =
      is_own_device_memory(copy.to, copy.size, memory) && is_own_device_memory(copy.from, copy.size, memory);
  return on_device ? Verdict::hold : Verdict::direct;
}

BatchAdmission::Verdict BatchAdmission::judge(const op::Launch& launch) const {
  const CUlaunchConfig& config = *launch.config;
  // The attributes are those of cooperative, cluster and programmatic launches, which plain nodes do not
  // have.
  if (launch.kernel == nullptr || config.numAttrs > 0 || config.gridDimX > kMaxGridX ||
      std::max(config.gridDimY, config.gridDimZ) > kMaxGridYZ) {
    return Verdict::direct;
  }
  const auto known = accepted_.find({launch.kernel, {config.blockDimX, config.blockDimY, config.blockDimZ}});
  if (known == accepted_.end() || known->second.shared_bytes < config.sharedMemBytes)
    return Verdict::first_of_kind;
  return known->second.has_clusters ? Verdict::direct : Verdict::hold;
}

// If the driver does not answer, the next such launch is the first of its kind again.
void BatchAdmission::note_accepted(const op::Launch& launch) noexcept {
  const CUlaunchConfig& config = *launch.config;
  try {
    const CleanupScope cleanup;
    const DriverScope scope(&context_);
    int cluster_width = 0;
    cu::KernelGetAttribute(&cluster_width, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH, launch.kernel,
                           context_.device());
    if (accepted_.size() == kMaxKinds) accepted_.clear();
    accepted_[{launch.kernel, {config.blockDimX, config.blockDimY, config.blockDimZ}}] = {
        config.sharedMemBytes, cluster_width > 0};
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the launch itself has succeeded.
  }
}

// A copy that involves the host, managed memory or another device may do more than a node would, such as
// wait.
bool BatchAdmission::is_own_device_memory(CUdeviceptr address, std::size_t size,
                                          std::uint64_t& memory) const {
  unsigned type = 0;
  unsigned managed = 0;
  int device = -1;
  CUdeviceptr start = 0;
  std::size_t extent = 0;
  unsigned long long id = 0;
  std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_IS_MANAGED,
                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                   CU_POINTER_ATTRIBUTE_RANGE_SIZE,     CU_POINTER_ATTRIBUTE_BUFFER_ID};
  std::array<void*, names.size()> values{&type, &managed, &device, &start, &extent, &id};
  if (cu::PointerGetAttributes.attempt(names.size(), names.data(), values.data(), address) != CUDA_SUCCESS)
    return false;
  memory = mix_hash(memory, id);
  return type == CU_MEMORYTYPE_DEVICE && managed == 0 && device == context_.device() &&
         address - start < extent && size <= extent - (address - start);
}

}  // namespace tenure::detail
