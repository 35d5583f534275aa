#include "platform/file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace tenure::detail {

void throw_system_error(const char* call) { throw std::system_error(errno, std::generic_category(), call); }

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

File File::duplicate(int descriptor) noexcept { return File(fcntl(descriptor, F_DUPFD_CLOEXEC, 0)); }

void File::set_close_on_exec() const noexcept { fcntl(descriptor_, F_SETFD, FD_CLOEXEC); }

}  // namespace tenure::detail
