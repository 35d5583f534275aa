#include "platform/random.hpp"

#include <sys/random.h>

#include "platform/file.hpp"

namespace tenure::detail {

void fill_random(std::span<std::uint8_t> bytes) {
  // The kernel never cuts short a request of up to 256 bytes.
  if (getrandom(bytes.data(), bytes.size(), 0) < 0) throw_system_error("getrandom");
}

}  // namespace tenure::detail
