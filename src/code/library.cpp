#include "code/library.hpp"

#include <algorithm>

#include "base/interpreter.hpp"
#include "base/text.hpp"
#include "code/image.hpp"
#include "driver/context_state.hpp"
#include "driver/library.hpp"
#include "memory/cache.hpp"
#include "platform/exit_barrier.hpp"
#include "stream/batch.hpp"
#include "stream/synchronize.hpp"
#include "tenure/linker.hpp"

namespace tenure::detail {
namespace {

constexpr std::size_t kLogSize = 4096;

// Returns the architecture of a device that can run the code, the current one if it can. The driver would put
// off its refusal, perhaps until a launch, and then name no architecture.
int require_device_for(int arch, bool is_ptx, const std::string& description) {
  if (arch == 0) return 0;
  int count = 0;
  cu::DeviceGetCount(&count);
  std::string present;
  const int first = ContextState::default_device();
  for (int step = 0; step < count; ++step) {
    const int device = (first + step) % count;
    int major = 0;
    int minor = 0;
    cu::DeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
    cu::DeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
    if (arch <= major * 10 + minor && (is_ptx || arch / 10 == major)) return major * 10 + minor;
    const std::string name = cat("sm_", major, minor);
    if (present.find(name) == std::string::npos) present += cat(present.empty() ? "" : " and ", name);
  }
  throw_cuda_error(CUDA_ERROR_NO_BINARY_FOR_GPU, cu::LibraryLoadData.name(),
                   cat(description, " is for the architecture sm_", arch, ", and this machine has ", present,
                       ". Compile it again with that as its arch"));
}

bool is_too_new(int ptx_version) {
  const int driver = DriverLibrary::get().version();
  return ptx_version > latest_ptx_version(driver / 1000, driver % 1000 / 10);
}

// A later driver may number its PTX in another way, and has to speak for itself.
bool is_known_driver() { return DriverLibrary::get().version() < 14000; }

std::string too_new(int ptx_version) {
  return cat(
      " is from a newer compiler (PTX ", ptx_version / 10, ".", ptx_version % 10, ") than this driver (CUDA ",
      cuda_version(DriverLibrary::get().version()),
      ") can load. Update the driver, use an NVRTC of the driver's version, or compile to a cubin with any "
      "NVRTC of the driver's major version");
}

// Empty if the PTX has no NUL.
std::string hint_at_nul(std::string_view ptx) {
  const std::size_t nul = ptx.find('\0');
  if (nul == std::string_view::npos) return {};
  return cat(". It is read only up to the NUL character in line ",
             1 + std::ranges::count(ptx.substr(0, nul), '\n'));
}

}  // namespace

Hold<Library> Library::load(const std::string& name, const std::string& description, const std::string& image,
                            const std::string& ptx) {
  require_cuda_usable();
  Cache::stalling().trim();
  auto library = make<Library>(name, description, image.size());
  // Only the driver's synchronization flushes printf. A fatbin may be compressed, and so hide the name.
  if (image.find("vprintf") != std::string::npos || (is_binary(image) && arch_of_cubin(image) == 0))
    always_sync_in_driver();
  const std::string cubin = is_binary(image) ? "" : library->assemble_if_too_new(image);
  const DriverScope scope;
  if (is_binary(image)) {
    library->load_binary(image, ptx);
  } else if (!cubin.empty()) {
    library->load_binary(cubin, image);
  } else {
    library->load_ptx(image);
  }
  library->set_release_policy(Release::stalling);
  return library;
}

// A driver refuses PTX of a later version than its own, but takes a cubin from any compiler of its major
// version. The result is empty for PTX that the driver is to be given.
std::string Library::assemble_if_too_new(const std::string& ptx) const {
  const PtxHeader header = header_of_ptx(ptx);
  if (!is_too_new(header.version)) return {};
  std::string arch;
  {
    const DriverScope scope;
    arch = cat("sm_", require_device_for(header.arch, true, description_));
  }
  if (header.arch_suffix != 0) arch += header.arch_suffix;
  try {
    const GilRelease gil_release;
    return assemble_for_driver(name_.empty() ? "ptx" : name_, ptx, arch);
  } catch (const LinkError& error) {
    throw_cuda_error(CUDA_ERROR_INVALID_PTX, cu::LibraryLoadData.name(),
                     cat(description_, " cannot be loaded", hint_at_nul(ptx), ": ", error.what()));
  } catch (const Error& error) {
    if (!is_known_driver()) return {};
    throw_cuda_error(
        CUDA_ERROR_UNSUPPORTED_PTX_VERSION, cu::LibraryLoadData.name(),
        cat(description_, too_new(header.version), ". It cannot be assembled here either: ", error.what()));
  }
}

void Library::load_ptx(const std::string& ptx) {
  const PtxHeader header = header_of_ptx(ptx);
  ptx_version_ = header.version;
  nul_hint_ = hint_at_nul(ptx);
  require_device_for(header.arch, true, description_);
  log_.resize(kLogSize);
  jit_values_ = {log_.data(), reinterpret_cast<void*>(kLogSize)};
  try {
    const LibraryCall compiling;
    cu::LibraryLoadData(&handle, ptx.c_str(), jit_options_.data(), jit_values_.data(), jit_options_.size(),
                        nullptr, nullptr, 0);
  } catch (const CudaError& error) {
    throw explain(error);
  }
}

void Library::load_binary(const std::string& binary, const std::string& ptx) {
  ptx_version_ = header_of_ptx(ptx).version;
  require_device_for(arch_of_cubin(binary), false, description_);
  const DriverLibrary& driver = DriverLibrary::get();
  if (driver.attach_ptx != nullptr && !ptx.empty())
    driver.attach_ptx(binary.data(), binary.size(), ptx.c_str());
  try {
    cu::LibraryLoadData(&handle, binary.data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
  } catch (const CudaError& error) {
    throw explain(error);
  }
}

CudaError Library::explain(const CudaError& error) const {
  constexpr std::array kOfTheCode{CUDA_ERROR_INVALID_IMAGE, CUDA_ERROR_INVALID_PTX, CUDA_ERROR_INVALID_SOURCE,
                                  CUDA_ERROR_NO_BINARY_FOR_GPU, CUDA_ERROR_UNSUPPORTED_PTX_VERSION};
  if (std::ranges::find(kOfTheCode, error.code()) == kOfTheCode.end()) return error;
  // A cubin loads on any driver of its compiler's major version.
  const bool is_newer = error.code() == CUDA_ERROR_UNSUPPORTED_PTX_VERSION ||
                        (is_known_driver() && is_too_new(ptx_version_ / 10 * 10));
  const std::string log = log_.substr(0, log_.find('\0'));
  return {error.code(), error.call(),
          cat(error.what(), "; ", description_,
              is_newer && ptx_version_ != 0 ? too_new(ptx_version_) : " cannot be loaded", nul_hint_,
              log.empty() ? "" : "\n\n", log)};
}

void Library::release() {
  if (handle == nullptr) return;
  prepare_batches_for_unload();
  cu::LibraryUnload(handle);
}

}  // namespace tenure::detail
