#include "driver/api.hpp"

#include "base/text.hpp"
#include "driver/fault.hpp"
#include "driver/interceptor.hpp"
#include "driver/library.hpp"

namespace tenure::detail {

// NOLINTBEGIN(bugprone-throwing-static-initialization, bugprone-macro-parentheses): constants, by name.
#define TENURE_FUNCTION(name, version) \
  constinit TypedDriverFunction<PFN_cu##name##_v##version> cu::name{"cu" #name, version};
#include "driver/functions.def"
#undef TENURE_FUNCTION
// NOLINTEND(bugprone-throwing-static-initialization, bugprone-macro-parentheses)

std::span<DriverFunction* const> driver_functions() {
  static constexpr DriverFunction* kAll[] = {
#define TENURE_FUNCTION(name, version) &cu::name,
#include "driver/functions.def"
#undef TENURE_FUNCTION
  };
  return kAll;
}

void* DriverFunction::resolve() {
  void* address = resolved_.load();
  if (address == nullptr) resolved_.store(address = DriverLibrary::get().find(name_, version_));
  return address;
}

bool DriverFunction::available() { return resolve() != nullptr; }

void* DriverFunction::prepare(CUresult& injected) {
  void* address = resolve();
  if (address == nullptr) {
    throw_cuda_error(
        CUDA_ERROR_NOT_SUPPORTED, name_,
        cat("it needs a driver for CUDA ", cuda_version(version_), " or later, and this one (CUDA ",
            cuda_version(DriverLibrary::get().version()), ") does not have it"));
  }
  injected = intercept(*this, [&] { address_.store(address, std::memory_order_release); });
  return injected == CUDA_SUCCESS ? address : nullptr;
}

[[gnu::noinline]] void throw_cuda_error(CUresult code, const char* call, std::string_view detail) {
  if (!CleanupScope::is_open()) note_raised(code);
  throw DriverLibrary::get().error(code, call, detail);
}

}  // namespace tenure::detail
