#pragma once

#include <map>
#include <string>
#include <vector>

#include "code/library.hpp"
#include "code/signature.hpp"
#include "lifetime/access.hpp"
#include "tenure/kernel.hpp"

namespace tenure::detail {

class KernelImpl final : public Resource {
 public:
  struct Parameter {
    std::uint32_t offset;
    std::uint32_t size;
    ParameterKind kind;
  };

  // `library` is null for another library's kernel, and `kinds` empty where they are not known. Needs a
  // DriverScope.
  KernelImpl(CUkernel handle, std::string name, Library* library, const std::vector<ParameterKind>& kinds);

  const char* kind() const noexcept override { return "Kernel"; }
  std::string name() const override { return name_; }

  int attribute(CUfunction_attribute attribute, int device);
  void set_attribute(CUfunction_attribute attribute, int device, int value);

  // What to launch there. The driver looks a kernel's function up at each launch, which we spare it in the
  // first context that is asked for. The first of these returns null where the second has to be called.
  CUfunction known_function_in(const ContextState& context) const noexcept {
    return home_.load(std::memory_order_acquire) == &context ? function_ : nullptr;
  }
  CUfunction look_up_function(ContextState& context);

  CUkernel const handle;
  const std::vector<Parameter> parameters;
  const std::size_t parameter_bytes;

 private:
  std::atomic<ContextState*> home_{nullptr};
  CUfunction function_ = nullptr;  // Written once, before home_, by the thread that set looked_up_.
  std::atomic<bool> looked_up_{false};
  const std::string name_;
  SpinLock attributes_lock_;
  std::map<std::pair<int, CUfunction_attribute>, int> attributes_;
};

}  // namespace tenure::detail
