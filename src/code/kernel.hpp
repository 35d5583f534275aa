#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "code/library.hpp"
#include "code/parameter_types.hpp"
#include "code/signature.hpp"
#include "lifetime/access.hpp"
#include "tenure/kernel.hpp"

namespace tenure::detail {

struct KernelParameter {
  std::uint32_t offset;  // On the first device that was asked. It only places the value in our own buffer.
  std::uint32_t size;
  ParameterKind kind;
  // These two are as in ParameterType, where the type is known.
  bool is_writable = false;
  DataType element{.bits = 0};
};

class KernelImpl final : public Resource {
 public:
  using Parameter = KernelParameter;

  // `library` is null for another library's kernel, and `kinds` empty where they are not known. Needs a
  // DriverScope.
  KernelImpl(CUkernel handle, std::string name, Library* library, const RecordedParameters& kinds);
  // The same kernel with declared types. Throws if they cannot be its own. The caller holds `original`.
  KernelImpl(KernelImpl& original, std::vector<ParameterType> declared);

  const char* kind() const noexcept override { return "Kernel"; }
  std::string name() const override { return name_; }

  int attribute(CUfunction_attribute attribute, int device);
  void set_attribute(CUfunction_attribute attribute, int device, int value) const;

  // What to launch there. Given a kernel, the driver looks its function up at each launch, which we spare it
  // in the first context that launches it.
  CUfunction function_in(ContextState& context) {
    return first_context_.load(std::memory_order_acquire) == &context ? function_ : look_up_function(context);
  }

  // Gives the kernel its place in the order of all launches, by which a fault's error lists it. Threads that
  // race may take the same place, which is cheaper than counting exactly.
  void note_launch() noexcept {
    const std::uint64_t order = launches_.load(std::memory_order_relaxed) + 1;
    launches_.store(order, std::memory_order_relaxed);
    last_launch_.store(order, std::memory_order_relaxed);
  }
  std::uint64_t last_launch() const noexcept { return last_launch_.load(std::memory_order_relaxed); }

  CUkernel const handle;
  // The declared types, or else those of the mangled name. It is empty if neither is known.
  const std::vector<ParameterType> types;
  const std::vector<Parameter> parameters;
  const std::size_t parameter_bytes;
  const bool has_own_code;  // False for another library's kernel, which that library may unload.
  const bool is_declared = false;
  const bool is_blocking;  // Whether each launch waits for the kernel.
  // A bit for each parameter, modulo 64, whose wrong array has been dealt with by a warning.
  std::atomic<std::uint64_t> warned{0};

 private:
  CUfunction look_up_function(ContextState& context);

  static std::atomic<std::uint64_t> launches_;
  // How often an attribute of any kernel has been set. Several records may stand for one kernel.
  static std::atomic<std::uint64_t> attribute_changes_;

  std::atomic<std::uint64_t> last_launch_{0};
  std::atomic<ContextState*> first_context_{nullptr};
  CUfunction function_ = nullptr;  // Written once, before first_context_, by the thread that set looked_up_.
  std::atomic<bool> looked_up_{false};
  const std::string name_;
  std::mutex attributes_mutex_;
  std::uint64_t attributes_as_of_ = 0;  // The attribute_changes_ for which attributes_ holds.
  std::map<std::pair<int, CUfunction_attribute>, int> attributes_;
};

}  // namespace tenure::detail
