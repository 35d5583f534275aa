#pragma once

#include "driver/context_state.hpp"
#include "lifetime/access.hpp"
#include "lifetime/foreign.hpp"
#include "tenure/texture.hpp"

namespace tenure::detail {

// A texture or a surface. Work stamps only this, which keeps the memory until it is released itself.
class Bindless : public Resource {
 public:
  // For a binding to keep its own form of the arguments in. Set before any other thread has a handle.
  void set_arguments(Owner arguments);
  // The caller holds this resource.
  Owner arguments() const { return arguments_ != nullptr ? arguments_->object() : nullptr; }

  unsigned long long handle = 0;

 protected:
  Bindless(ContextState& context, Resource& memory) : Resource(&context) { keep(memory); }

 private:
  Foreign* arguments_ = nullptr;
};

}  // namespace tenure::detail
