#pragma once

#include "driver/context_state.hpp"
#include "lifetime/access.hpp"
#include "tenure/context.hpp"

namespace tenure::detail {

// Stands for a context without owning it. One of our own making derives from it, and is its state's keeper.
class ContextImpl : public Resource {
 public:
  explicit ContextImpl(ContextState& state) : Resource(&state, kUnlisted), state(state) {}
  const char* kind() const noexcept override { return "Context"; }

  ContextState& state;

 protected:
  ContextImpl(ContextState& state, unsigned traits) : Resource(nullptr, traits), state(state) {}
};

// A handle with a closed state of its own.
Context to_context(ContextState& state);
// Null unless the context is green, whoever made it. Throws if it is lost.
CUgreenCtx green_handle(ContextState& state);
// Makes the context current on this thread, which keeps it until its next such call, or its end.
void make_current(ContextState* state);

}  // namespace tenure::detail
