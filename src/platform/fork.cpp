#include "platform/fork.hpp"

#include <pthread.h>

namespace tenure::detail {

void add_fork_hooks(ForkHooks hooks) noexcept {
  pthread_atfork(hooks.before, hooks.in_parent, hooks.in_child);
}

}  // namespace tenure::detail
