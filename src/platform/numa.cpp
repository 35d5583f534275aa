#include "platform/numa.hpp"

#include <sys/syscall.h>
#include <unistd.h>

namespace tenure::detail {

int current_numa_node() noexcept {
  unsigned node = 0;
  syscall(SYS_getcpu, nullptr, &node, nullptr);
  return static_cast<int>(node);
}

}  // namespace tenure::detail
