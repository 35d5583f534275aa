// Launches of the __global__ functions that nvcc compiles into the program.
#pragma once

#include <concepts>
#include <map>
#include <mutex>
#include <string>
#include <type_traits>
#include <utility>

#include "tenure/buffer.hpp"
#include "tenure/error.hpp"
#include "tenure/launch.hpp"

namespace tenure {

// Whether a kernel's parameter takes such an argument. A pointer takes a buffer, and an integer no fraction.
// Our other objects stand for addresses, handles or structs, and are checked at the launch.
template <class Given, class Parameter>
concept ArgumentFor =
    (std::derived_from<Given, Buffer> && std::is_pointer_v<Parameter>) ||
    (!std::derived_from<Given, Buffer> && requires(const Given& object) { object.as_argument(); } &&
     !std::floating_point<Parameter> && sizeof(Parameter) >= sizeof(void*)) ||
    (std::convertible_to<const Given&, Parameter> &&
     !(std::integral<Parameter> && (std::floating_point<Given> || std::is_pointer_v<Given>)));

namespace detail {

// Holds an argument, as the type of its parameter, for the length of a launch.
template <class Parameter, class Given>
class TypedArgument {
  static constexpr bool kIsObject = requires(const Given& object) { object.as_argument(); };
  // The launch converts a number by value, and refuses one that does not fit.
  static constexpr bool kIsNumber = std::is_arithmetic_v<Given> && std::is_arithmetic_v<Parameter> &&
                                    !std::same_as<Parameter, bool> &&
                                    std::floating_point<Given> == std::floating_point<Parameter> &&
                                    sizeof(Parameter) <= 8 && sizeof(Given) <= 8;
  using Stored = std::conditional_t<kIsObject || kIsNumber, const Given&, Parameter>;

 public:
  explicit TypedArgument(const Given& given) : value_(convert(given)) {}

  Argument as_argument() const {
    if constexpr (kIsObject || (!std::is_class_v<Parameter> && std::constructible_from<Argument, Stored>)) {
      return Argument(value_);
    } else {
      return Argument::from_bytes(&value_, sizeof(value_));
    }
  }

 private:
  // Converts implicitly, as a call of the function would. The argument outlasts the launch.
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter)
  static Stored convert(const Given& given) { return given; }

  Stored value_;
};

template <class... Parameters>
struct TypedLaunch {
  template <class... Args>
  static void launch(const Stream& stream, const LaunchConfig& config, const Kernel& kernel,
                     const Args&... arguments) {
    tenure::launch(stream, config, kernel, TypedArgument<Parameters, Args>(arguments)...);
  }
};

}  // namespace detail

#ifdef __CUDACC__

// The Kernel of a __global__ function. It is made on first use, and lasts until the program ends.
template <class... Parameters>
Kernel kernel_of(void (*function)(Parameters...)) {
  static std::mutex mutex;
  static std::map<const void*, Kernel> kernels;
  const auto* symbol = reinterpret_cast<const void*>(function);
  std::unique_lock lock(mutex);
  Kernel& kernel = kernels[symbol];
  if (!kernel.is_closed()) return kernel;
  // In a Python extension, making a Kernel gives up the GIL, and its next holder may want this mutex.
  lock.unlock();
  cudaKernel_t handle = nullptr;
  if (const cudaError_t code = cudaGetKernel(&handle, symbol); code != cudaSuccess) {
    static_cast<void>(cudaGetLastError());  // The exception reports it, and a later check should not.
    throw CudaError(code, "cudaGetKernel",
                    std::string("cannot launch this function as a kernel: ") + cudaGetErrorString(code));
  }
  Kernel made = Kernel::from_handle(handle);
  lock.lock();
  if (kernel.is_closed()) std::swap(kernel, made);
  Kernel result = kernel;
  lock.unlock();  // `made` is dropped after this.
  return result;
}

// Queues a __global__ function. A wrong number or type of arguments does not compile.
template <class... Parameters, class... Args>
  requires(sizeof...(Parameters) == sizeof...(Args)) && (ArgumentFor<Args, Parameters> && ...)
void launch(const Stream& stream, const LaunchConfig& config, void (*function)(Parameters...),
            const Args&... arguments) {
  detail::TypedLaunch<Parameters...>::launch(stream, config, kernel_of(function), arguments...);
}

#endif

}  // namespace tenure
