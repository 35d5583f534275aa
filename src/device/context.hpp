#pragma once

#include "driver/context_state.hpp"
#include "lifetime/access.hpp"
#include "tenure/context.hpp"

namespace tenure::detail {

// Stands for a context without owning it. The resource that owns one of our making derives from it.
class ContextImpl : public Resource {
 public:
  explicit ContextImpl(ContextState& state)
      : Resource(&state, Release::plain, Visibility::unlisted), state(state) {}
  const char* kind() const noexcept override { return "Context"; }

  ContextState& state;
  // The device whose set_current() has returned this context, and so takes it back. Otherwise -1.
  int displaced_by = -1;

 protected:
  ContextImpl(ContextState& state, Release release) : Resource(nullptr, release), state(state) {}
};

// A handle with a closed state of its own.
Context to_context(ContextState& state);
// Makes the context current on this thread, which keeps it until its next such call, or its end.
void make_current(ContextState* state);

}  // namespace tenure::detail
