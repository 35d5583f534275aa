#pragma once

#include <cstddef>
#include <vector>

#include "platform/file.hpp"

namespace tenure::detail {

// A set of file descriptors that a thread can wait on. A descriptor is ready when it has input or has hung
// up.
class Poller {
 public:
  // Throws std::system_error if the process has no descriptor to spare.
  static Poller create();

  // Returns false, with errno set, if the descriptor cannot be added.
  bool add(int descriptor) const noexcept;
  void remove(int descriptor) const noexcept;

  // Blocks until a descriptor is ready. Returns false if other code has closed the poller's own descriptor.
  bool wait() const noexcept;
  // Returns up to `limit` descriptors that are ready now.
  std::vector<int> ready(std::size_t limit) const;

 private:
  File file_;
};

// Returns a descriptor that becomes ready when the process has ended. The result is empty if the process has
// ended already, or if the kernel cannot watch it.
File watch_process(int process_id) noexcept;

}  // namespace tenure::detail
