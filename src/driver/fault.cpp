#include "driver/fault.hpp"

#include <atomic>

#include "base/text.hpp"
#include "base/warning.hpp"
#include "driver/library.hpp"

namespace tenure::detail {
namespace {

constinit std::atomic<CUresult> g_unraised{CUDA_SUCCESS};
constinit std::atomic<bool> g_raised{false};
constinit std::atomic<std::string (*)(CUresult)> g_describer{nullptr};
constinit thread_local bool t_describing = false;

}  // namespace

bool is_fault(CUresult code) noexcept {
  switch (code) {
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_TENSOR_MEMORY_LEAK:
    case CUDA_ERROR_EXTERNAL_DEVICE: return true;
    default: return false;
  }
}

std::string describe_fault(CUresult code) {
  const auto describe = g_describer.load();
  // The describer calls the driver, and so meets the fault again.
  if (describe == nullptr || !is_fault(code) || t_describing) return {};
  t_describing = true;
  std::string text;
  try {
    text = describe(code);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the fault is the error to give.
  }
  t_describing = false;
  return text;
}

void set_fault_describer(std::string (*describe)(CUresult)) noexcept { g_describer.store(describe); }

void note_raised(CUresult code) noexcept {
  if (is_fault(code)) g_raised.store(true);
}

bool fault_was_raised() noexcept { return g_raised.load(); }

void note_unraised(CUresult code) noexcept { g_unraised.store(code); }

void warn_of_unraised_fault() noexcept {
  const CUresult code = g_unraised.load();
  if (code == CUDA_SUCCESS || g_raised.exchange(true)) return;
  warn(cat("no call has raised this error: ", DriverLibrary::get().error(code, "a kernel").what()));
}

void forget_fault() noexcept {
  g_unraised.store(CUDA_SUCCESS);
  g_raised.store(false);
}

}  // namespace tenure::detail
