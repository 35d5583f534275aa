#include "compiler/cache_files.hpp"

#include <random>

#include "base/sha256.hpp"
#include "base/text.hpp"
#include "platform/file_system.hpp"

namespace tenure::detail {

namespace fs = std::filesystem;

std::string hex_digest(std::string_view bytes) {
  std::string digits;
  for (const unsigned char byte : Sha256().add(bytes).digest())
    digits += {kHexDigits[byte >> 4], kHexDigits[byte & 15]};
  return digits;
}

std::error_code make_private_folders(const fs::path& folder) {
  std::error_code error;
  if (fs::create_directories(folder, error)) {
    // Some file systems have no permissions.
    std::error_code ignored;
    fs::permissions(folder, fs::perms::owner_all, ignored);
  }
  return error;
}

std::error_code replace_file(const fs::path& file, std::string_view bytes, fs::perms permissions) {
  // The name is random, because processes in different containers may have the same id.
  std::random_device random;
  const fs::path temporary = cat(file.native(), ".", random(), "-", random(), kTemporarySuffix);
  std::error_code error = write_new_file(temporary, bytes, static_cast<unsigned>(permissions));
  if (!error) {
    touch_file(temporary);
    fs::rename(temporary, file, error);
  }
  if (error) try_remove(temporary);
  return error;
}

void try_remove(const fs::path& file) { [[maybe_unused]] const std::error_code ignored = remove_file(file); }

}  // namespace tenure::detail
