#pragma once

namespace tenure::detail {

// What to run around each fork(). Any of them may be null.
struct ForkHooks {
  void (*before)() = nullptr;
  void (*in_parent)() = nullptr;
  void (*in_child)() = nullptr;
};

// The hooks stay for the life of the process.
void add_fork_hooks(ForkHooks hooks) noexcept;

}  // namespace tenure::detail
