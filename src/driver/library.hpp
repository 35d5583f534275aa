#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <cstddef>
#include <string>
#include <string_view>

#include "tenure/error.hpp"

namespace tenure::detail {

// The driver that TENURE_DRIVER names: loaded and initialized on first use, and never unloaded.
class DriverLibrary {
 public:
  // Throws a CudaError that says what was looked for. A later call tries again.
  static const DriverLibrary& get();
  static bool is_loaded() noexcept;
  // Its version, or zero where there is none. This does not initialize it, so the process may still fork.
  static int installed_version();

  // Null where the driver has no such function.
  void* find(const char* name, int version) const;
  CudaError error(CUresult code, const char* call, std::string_view detail = {}) const;
  const std::string& path() const { return path_; }
  int version() const { return version_; }

  // What a driver that checks programs may ask to be told. NVIDIA's has none of these.
  CUresult (*attach_ptx)(const void* cubin, std::size_t size, const char* ptx) = nullptr;
  CUresult (*mark_cached)(CUdeviceptr address, CUstream stream, int cached) = nullptr;
  CUresult (*set_bounds)(CUdeviceptr address, std::size_t size) = nullptr;
  CUresult (*name_memory)(CUdeviceptr address, std::size_t size, const char* name) = nullptr;
  CUresult (*name_stream)(CUstream stream, const char* name) = nullptr;
  CUresult (*reveal_bookkeeping)() = nullptr;

 private:
  DriverLibrary();

  std::string path_;
  int version_ = 0;
  PFN_cuGetProcAddress_v12000 get_proc_address_ = nullptr;
};

}  // namespace tenure::detail
