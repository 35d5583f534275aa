#include "platform/file_system.hpp"

#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <ctime>

namespace tenure::detail {
namespace {

std::error_code last_error() noexcept { return {errno, std::generic_category()}; }

}  // namespace

std::optional<FileStatus> file_status(const std::string& path) noexcept {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return {};
  return FileStatus{.is_regular = S_ISREG(status.st_mode),
                    .device = status.st_dev,
                    .inode = status.st_ino,
                    .size = static_cast<std::uint64_t>(status.st_size),
                    .modified = {status.st_mtim.tv_sec, status.st_mtim.tv_nsec},
                    .changed = {status.st_ctim.tv_sec, status.st_ctim.tv_nsec}};
}

bool is_readable(const std::string& path) noexcept { return access(path.c_str(), R_OK) == 0; }

std::error_code write_new_file(const std::string& path, std::string_view bytes, unsigned mode) noexcept {
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (descriptor < 0) return last_error();
  fchmod(descriptor, mode);  // It fails only where the file system has no permissions.
  std::error_code error;
  while (!bytes.empty() && !error) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) error = last_error();
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
  if (close(descriptor) != 0 && !error) error = last_error();
  return error;
}

// The kernel's own clock for files moves only every few milliseconds, but only a file's owner may give a
// time.
void touch_file(const std::string& path) noexcept {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  const std::array times{now, now};
  if (utimensat(AT_FDCWD, path.c_str(), times.data(), 0) != 0) utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
}

std::error_code remove_file(const std::string& path) noexcept {
  return unlink(path.c_str()) == 0 ? std::error_code() : last_error();
}

std::optional<std::string> home_folder() {
  const char* home = std::getenv("HOME");
  if (home != nullptr && *home != '\0') return home;
  passwd user{};
  passwd* found = nullptr;
  std::array<char, 4096> strings{};
  getpwuid_r(getuid(), &user, strings.data(), strings.size(), &found);
  if (found == nullptr) return {};
  return user.pw_dir;
}

}  // namespace tenure::detail
