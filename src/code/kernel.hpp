#pragma once

#include <map>
#include <mutex>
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
    std::uint32_t offset;  // On the first device that was asked. It only places the value in our own buffer.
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

  // What to launch there. Given a kernel, the driver looks its function up at each launch, which we spare it
  // in the first context that launches it.
  CUfunction function_in(ContextState& context) {
    return first_context_.load(std::memory_order_acquire) == &context ? function_ : look_up_function(context);
  }

  CUkernel const handle;
  const std::vector<Parameter> parameters;
  const std::size_t parameter_bytes;
  const bool has_own_code;  // False for another library's kernel, which that library may unload.

 private:
  CUfunction look_up_function(ContextState& context);

  std::atomic<ContextState*> first_context_{nullptr};
  CUfunction function_ = nullptr;  // Written once, before first_context_, by the thread that set looked_up_.
  std::atomic<bool> looked_up_{false};
  const std::string name_;
  std::mutex attributes_mutex_;
  std::map<std::pair<int, CUfunction_attribute>, int> attributes_;
};

}  // namespace tenure::detail
