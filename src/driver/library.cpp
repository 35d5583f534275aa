#include "driver/library.hpp"

#include <cstdlib>

#include "base/interpreter.hpp"
#include "base/text.hpp"
#include "driver/bookkeeping.hpp"
#include "driver/calling_thread.hpp"
#include "driver/fault.hpp"
#include "platform/fork.hpp"
#include "platform/shared_library.hpp"
#include "tenure/system.hpp"

namespace tenure::detail {
namespace {

constexpr int kOldestDriver = 12040;
constexpr std::string_view kWayOut = " To run without a GPU, on the simulator, set TENURE_DRIVER=sim.";

constinit std::atomic<int> g_users{0};  // The threads that are loading the driver, or have.
constinit std::atomic<bool> g_is_child{false};
constinit std::atomic<const DriverLibrary*> g_loaded{nullptr};

// Before any thread can be loading: a child would wait for that thread for ever.
[[gnu::constructor]] void watch_forks() {
  add_fork_hooks({.in_child = [] {
    g_is_child.store(true);
    if (g_users.load() > 0) enter_forked_phase();
  }});
}

std::string chosen_library() {
  const char* setting = std::getenv("TENURE_DRIVER");
  const std::string_view choice = setting != nullptr ? setting : "";
  if (choice.empty() || choice == "cuda") return "libcuda.so.1";
  if (choice != "sim") return std::string(choice);
  const std::string own = own_library_path();
  return own.substr(0, own.rfind('/') + 1) + "libtenure_sim.so";
}

template <class Pointer>
Pointer typed(void* address) {
  return reinterpret_cast<Pointer>(address);
}

}  // namespace

DriverLibrary::DriverLibrary() {
  const std::string name = chosen_library();
  const auto library = SharedLibrary::load(name);
  if (!library) {
    throw CudaError(CUDA_ERROR_NO_DEVICE, "dlopen",
                    cat("no CUDA driver: looked for ", name, " (", SharedLibrary::last_error(),
                        "). TENURE_DRIVER may be 'cuda', 'sim' or a library's path.", kWayOut));
  }
  void* entry = library.symbol("cuGetProcAddress_v2");
  const auto get_version = typed<PFN_cuDriverGetVersion_v2020>(library.symbol("cuDriverGetVersion"));
  const bool is_driver = get_version != nullptr && get_version(&version_) == CUDA_SUCCESS;
  if (!is_driver || entry == nullptr || version_ < kOldestDriver) {
    throw CudaError(
        CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "cuDriverGetVersion",
        cat(name,
            is_driver ? " is a driver for CUDA " + cuda_version(version_) : " is no working CUDA driver",
            "; Tenure needs one for CUDA ", cuda_version(kOldestDriver), " or later.", kWayOut));
  }
  path_ = library_path_of(entry);
  get_proc_address_ = typed<PFN_cuGetProcAddress_v12000>(entry);

  const auto init = typed<PFN_cuInit_v2000>(find("cuInit", 2000));
  if (const CUresult code = init != nullptr ? init(0) : CUDA_ERROR_NOT_FOUND; code != CUDA_SUCCESS) {
    // Another library had started CUDA in the parent.
    if (code == CUDA_ERROR_NOT_INITIALIZED && g_is_child.load()) {
      enter_forked_phase();
      throw_cuda_unusable();
    }
    throw CudaError(code, "cuInit",
                    cat("no usable GPU: in ", path_, ", ", error(code, "cuInit").what(), ".", kWayOut));
  }
  attach_ptx = typed<decltype(attach_ptx)>(find("tenureSimAttachPtx", kOldestDriver));
  mark_cached = typed<decltype(mark_cached)>(find("tenureSimMarkCached", kOldestDriver));
  set_bounds = typed<decltype(set_bounds)>(find("tenureSimSetBounds", kOldestDriver));
  name_memory = typed<decltype(name_memory)>(find("tenureSimNameMemory", kOldestDriver));
  name_stream = typed<decltype(name_stream)>(find("tenureSimNameStream", kOldestDriver));
  reveal_bookkeeping = typed<decltype(reveal_bookkeeping)>(find("tenureSimRevealBookkeeping", kOldestDriver));
  if (const auto set_test = typed<CUresult (*)(bool (*)())>(find("tenureSimSetBookkeeping", kOldestDriver)))
    set_test(is_bookkeeping);
  locate_driver(entry);
}

const DriverLibrary& DriverLibrary::get() {
  if (g_loaded.load(std::memory_order_acquire) == nullptr) [[unlikely]] {
    if (phase() == Phase::forked) throw_cuda_unusable();
    const GilRelease gil_release;
    ++g_users;
    try {
      static const DriverLibrary* const library = new DriverLibrary;
      g_loaded.store(library, std::memory_order_release);
    } catch (...) {
      --g_users;
      throw;
    }
  }
  return *g_loaded.load(std::memory_order_relaxed);
}

bool DriverLibrary::is_loaded() noexcept { return g_loaded.load() != nullptr; }

int DriverLibrary::installed_version() {
  const auto library = SharedLibrary::load(chosen_library());
  if (!library) return 0;
  const auto get_version = typed<PFN_cuDriverGetVersion_v2020>(library.symbol("cuDriverGetVersion"));
  int version = 0;
  return get_version != nullptr && get_version(&version) == CUDA_SUCCESS ? version : 0;
}

void* DriverLibrary::find(const char* name, int version) const {
  void* address = nullptr;
  CUdriverProcAddressQueryResult status{};
  const CUresult code =
      get_proc_address_(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, &status);
  return code == CUDA_SUCCESS ? address : nullptr;
}

CudaError DriverLibrary::error(CUresult code, const char* call, std::string_view detail) const {
  const auto ask = [&](const char* function) {
    const auto describe = typed<PFN_cuGetErrorString_v6000>(find(function, 6000));
    const char* text = nullptr;
    const bool known = describe != nullptr && describe(code, &text) == CUDA_SUCCESS && text != nullptr;
    return known ? std::string(text) : cat("error ", static_cast<int>(code));
  };
  const std::string description = detail.empty() ? ask("cuGetErrorString") : std::string(detail);
  return {code, call,
          cat(call, " failed with ", ask("cuGetErrorName"), ": ", description, describe_fault(code))};
}

}  // namespace tenure::detail

tenure::DriverInfo tenure::driver_info() {
  const auto& library = detail::DriverLibrary::get();
  return {library.path(), library.version()};
}
