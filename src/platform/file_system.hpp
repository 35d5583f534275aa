// The operations on paths that std::filesystem lacks.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

namespace tenure::detail {

// A time since 1970. A file system can store times that a count of nanoseconds cannot.
struct FileTime {
  std::int64_t seconds = 0;
  std::int64_t nanoseconds = 0;
  auto operator<=>(const FileTime&) const = default;
};

struct FileStatus {
  bool is_regular = false;
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::uint64_t size = 0;
  FileTime modified;  // A program can set this time.
  FileTime changed;   // Only the kernel sets this time, whenever the contents or the status change.
};

// Follows symbolic links. The result is empty if the file is missing or out of reach.
std::optional<FileStatus> file_status(const std::string& path) noexcept;
bool is_readable(const std::string& path) noexcept;

// Fails if the file exists. After any other failure, a part of the file may be left. The file has
// the permissions in `mode`, whatever the umask.
std::error_code write_new_file(const std::string& path, std::string_view bytes, unsigned mode) noexcept;
// Sets the modification time to the present, as exactly as the file's owner allows.
void touch_file(const std::string& path) noexcept;
// Unlike std::filesystem::remove, this never removes a folder.
std::error_code remove_file(const std::string& path) noexcept;

// Returns HOME, or else the folder in the user database. The result is empty if neither names one.
std::optional<std::string> home_folder();

}  // namespace tenure::detail
