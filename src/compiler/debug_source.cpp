#include "compiler/debug_source.hpp"

#include <atomic>
#include <ctime>
#include <filesystem>

#include "base/text.hpp"
#include "compiler/cache_files.hpp"
#include "compiler/caching.hpp"
#include "platform/file_system.hpp"

namespace tenure::detail {
namespace {

namespace fs = std::filesystem;

// Code may outlive its Program and its process, so a file stays until it has gone unused for this long.
constexpr std::time_t kUnusedSeconds = std::time_t{7} * 24 * 3600;
constexpr std::size_t kNameDigits = 32;

void remove_unused(const fs::path& folder) {
  std::error_code error;
  for (fs::directory_iterator at(folder, error); !error && at != fs::directory_iterator();
       at.increment(error)) {
    const auto status = file_status(at->path());
    if (status && status->modified.seconds < std::time(nullptr) - kUnusedSeconds) try_remove(at->path());
  }
}

}  // namespace

std::string debug_source_path(const Source& source) {
  if (source.type != SourceType::cxx || !source.options.debug || source.options.name != ProgramOptions().name)
    return {};
  try {
    return cat(user_cache_folder(), "/sources/", hex_digest(source.text).substr(0, kNameDigits), ".cu");
  } catch (const Error&) {
    return {};  // A user without a home folder can still compile.
  }
}

void save_debug_source(const Source& source) {
  const fs::path file = debug_source_path(source);
  if (file.empty() || make_private_folders(file.parent_path())) return;
  if (replace_file(file, source.text, fs::perms::owner_read | fs::perms::owner_write)) return;
  static constinit std::atomic<bool> has_cleaned{false};
  if (!has_cleaned.exchange(true)) remove_unused(file.parent_path());
}

}  // namespace tenure::detail
