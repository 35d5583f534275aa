// The driver's functions. `cu::MemFreeAsync(...)` throws a CudaError; `cu::MemFreeAsync.attempt(...)` returns
// the code.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <atomic>
#include <span>
#include <string_view>

#include "driver/calling_thread.hpp"
#include "tenure/cuda_types.hpp"
#include "tenure/error.hpp"

// A build with the headers of CUDA 13.0 can still call these where the driver has them.
#if CUDA_VERSION < 13010
using PFN_cuGraphExecGetId_v13010 = CUresult (*)(CUgraphExec, unsigned*);
using PFN_cuGraphGetId_v13010 = CUresult (*)(CUgraph, unsigned*);
using PFN_cuGraphNodeGetLocalId_v13010 = CUresult (*)(CUgraphNode, unsigned*);
using PFN_cuGraphNodeGetToolsId_v13010 = CUresult (*)(CUgraphNode, unsigned long long*);
#endif

namespace tenure::detail {

// "<call> failed with <NAME>: <the driver's description>", or `detail` in place of the description.
[[noreturn]] void throw_cuda_error(CUresult code, const char* call, std::string_view detail = {});

class DriverFunction {
 public:
  constexpr DriverFunction(const char* name, int version) : name_(name), version_(version) {}

  const char* name() const noexcept { return name_; }
  // Whether the driver has it. Loads the driver.
  bool available();
  void check(CUresult code) const {
    if (code != CUDA_SUCCESS) [[unlikely]]
      throw_cuda_error(code, name_);
  }
  // Sends the next call through prepare().
  void divert() noexcept { address_.store(nullptr); }
  bool is_diverted() const noexcept { return address_.load(std::memory_order_relaxed) == nullptr; }

 protected:
  // The slow way to the function: loads the driver, looks the symbol up and asks the interceptors. Returns
  // null, and sets `injected`, where the call is to fail.
  void* prepare(CUresult& injected);

  std::atomic<void*> address_{nullptr};  // Null until the first call, and while anything intercepts.

 private:
  void* resolve();

  std::atomic<void*> resolved_{nullptr};
  const char* name_;
  int version_;
};

template <class Pointer>
class TypedDriverFunction;

template <class... Args>
class TypedDriverFunction<CUresult (*)(Args...)> : public DriverFunction {
 public:
  using DriverFunction::DriverFunction;

  void operator()(Args... args) { check(attempt(args...)); }

  // Still throws where there is no driver or no such function, in a host callback, and in a forked child.
  [[nodiscard]] CUresult attempt(Args... args) {
    if (needs_gate_check()) [[unlikely]]
      check_gate_in_call();
    void* address = address_.load(std::memory_order_acquire);
    if (address == nullptr) [[unlikely]]
      return prepare_and_call(args...);
    return reinterpret_cast<CUresult (*)(Args...)>(address)(args...);
  }

  // For the functions that a locked driver still answers. See Note [Pause].
  [[nodiscard]] CUresult attempt_in_pause(Args... args) {
    throw_if_cuda_unusable();
    return prepare_and_call(args...);
  }

 private:
  [[gnu::cold, gnu::noinline]] CUresult prepare_and_call(Args... args) {
    CUresult injected = CUDA_SUCCESS;
    void* address = prepare(injected);
    return address != nullptr ? reinterpret_cast<CUresult (*)(Args...)>(address)(args...) : injected;
  }
};

// cudaGLTypedefs.h has these two, but needs OpenGL's headers.
// NOLINTBEGIN(readability-identifier-naming)
using PFN_cuGraphicsGLRegisterBuffer_v3000 = CUresult (*)(CUgraphicsResource*, unsigned, unsigned);
using PFN_cuGraphicsGLRegisterImage_v3000 = CUresult (*)(CUgraphicsResource*, unsigned, unsigned, unsigned);
// NOLINTEND(readability-identifier-naming)

namespace cu {

// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is a declarator.
#define TENURE_FUNCTION(name, version) extern TypedDriverFunction<PFN_cu##name##_v##version> name;
#include "driver/functions.def"
#undef TENURE_FUNCTION

}  // namespace cu

std::span<DriverFunction* const> driver_functions();

}  // namespace tenure::detail
