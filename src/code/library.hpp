#pragma once

#include <array>
#include <string>

#include "driver/api.hpp"
#include "lifetime/resource.hpp"

namespace tenure::detail {

// Returns a cubin for an `arch` such as "sm_90". Throws a LinkError for wrong PTX, and another Error if there
// is no assembler that suits it. Call it without the GIL. It needs nvJitLink, so compiler/nvjitlink.cpp
// defines it.
std::string assemble_for_driver(const std::string& name, const std::string& ptx, const std::string& arch);

// Code that the driver has loaded. Unloading waits for the whole device.
class Library final : public Resource {
 public:
  Library(std::string name, std::string description, std::size_t bytes)
      : Resource(nullptr), name_(std::move(name)), description_(std::move(description)), bytes_(bytes) {}
  // `ptx` is what `image` is, or was compiled from, if that is known. `description` stands for it in errors.
  static Hold<Library> load(const std::string& name, const std::string& description, const std::string& image,
                            const std::string& ptx);

  const char* kind() const noexcept override { return "loaded code"; }
  std::string name() const override { return name_; }
  std::size_t bytes() const noexcept override { return bytes_; }

  // The same error, with what we know of the cause where that lies in the code.
  CudaError explain(const CudaError& error) const;

  CUlibrary handle = nullptr;

 private:
  std::string assemble_if_too_new(const std::string& ptx) const;
  void load_ptx(const std::string& ptx);
  void load_binary(const std::string& binary, const std::string& ptx);

  void release() override;

  const std::string name_;
  const std::string description_;
  const std::size_t bytes_;
  int ptx_version_ = 0;
  std::string nul_hint_;
  // The driver may compile PTX long after it has taken it, so these last as long as the library.
  std::string log_;
  std::array<CUjit_option, 2> jit_options_{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void*, 2> jit_values_{};
};

}  // namespace tenure::detail
