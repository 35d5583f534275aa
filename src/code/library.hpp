#pragma once

#include <array>
#include <string>

#include "driver/api.hpp"
#include "lifetime/resource.hpp"

namespace tenure::detail {

// Code that the driver has loaded. Unloading waits for the whole device.
class Library final : public Resource {
 public:
  Library(std::string name, std::string description, std::size_t bytes)
      : Resource(nullptr, kCallsDriver | kStallsDevice),
        name_(std::move(name)),
        description_(std::move(description)),
        bytes_(bytes) {}
  // `ptx` is what `image` is, or was compiled from, if that is known. `description` stands for it in errors.
  static Hold<Library> load(const std::string& name, const std::string& description, const std::string& image,
                            const std::string& ptx);

  // Whether any code that was ever loaded may call printf.
  static bool any_may_print() noexcept { return may_print_.load(std::memory_order_relaxed); }
  static void note_unknown_code() noexcept { may_print_.store(true); }

  const char* kind() const noexcept override { return "loaded code"; }
  std::string name() const override { return name_; }
  std::size_t bytes() const noexcept override { return bytes_; }

  // The same error, with what we know of the cause where that lies in the code.
  CudaError explain(const CudaError& error) const;

  CUlibrary handle = nullptr;

 private:
  void load_ptx(const std::string& ptx);
  void load_binary(const std::string& binary, const std::string& ptx);

  void release() override;
  bool release_quickly() noexcept override { return handle == nullptr; }
  Cache* cache() noexcept override { return handle != nullptr ? Resource::cache() : nullptr; }

  static std::atomic<bool> may_print_;

  const std::string name_;
  const std::string description_;
  const std::size_t bytes_;
  int ptx_version_ = 0;
  // The driver may compile PTX long after it has taken it, so these last as long as the library.
  std::string log_;
  std::array<CUjit_option, 2> jit_options_{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void*, 2> jit_values_{};
};

}  // namespace tenure::detail
