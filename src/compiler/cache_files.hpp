// Files in a cache folder, which other processes may read, replace or remove at any time.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

namespace tenure::detail {

inline constexpr std::string_view kHexDigits = "0123456789abcdef";
inline constexpr std::string_view kTemporarySuffix = ".tmp";

// Returns the SHA-256 of the bytes in lowercase hex.
std::string hex_digest(std::string_view bytes);

// Makes the folder and its parents where they are missing. A new `folder` is for its owner alone.
std::error_code make_private_folders(const std::filesystem::path& folder);
// The file appears whole, by a rename, and has exactly these permissions.
std::error_code replace_file(const std::filesystem::path& file, std::string_view bytes,
                             std::filesystem::perms permissions);
// For housekeeping, where a file that cannot be removed is no error.
void try_remove(const std::filesystem::path& file);

}  // namespace tenure::detail
