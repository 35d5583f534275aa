// Users keep these files, so format 1 must stay readable: docs/compiling.md gives it, and
// tests/data/program-cache holds a sample. No lock is needed, since an entry appears whole by a rename. No
// fsync is needed either, since a file that a crash has damaged fails its checksum.
#include <algorithm>
#include <atomic>
#include <ctime>
#include <filesystem>
#include <random>
#include <system_error>

#include "base/file.hpp"
#include "base/interpreter.hpp"
#include "base/sha256.hpp"
#include "base/text.hpp"
#include "base/warning.hpp"
#include "compiler/caching.hpp"
#include "platform/file_system.hpp"

namespace tenure {

using namespace detail;
namespace fs = std::filesystem;

namespace {

constexpr std::string_view kFolder = "v1";
constexpr std::string_view kMagic{"TENUREPC\1\0\0\0", 12};  // The last four bytes are the version.
constexpr std::size_t kHeaderSize = kMagic.size() + Sha256::kSize;
constexpr std::size_t kNameSize = 2 * Sha256::kSize;
constexpr std::string_view kDigits = "0123456789abcdef";
constexpr std::string_view kTemporarySuffix = ".tmp";
constexpr std::time_t kTemporarySeconds = 3600;  // The writer of an older temporary file has died.

std::string file_name(std::string_view key) {
  std::string name;
  for (const unsigned char byte : Sha256().add(key).digest())
    name += {kDigits[byte >> 4], kDigits[byte & 15]};
  return name;
}

// The checksum covers the name, so that a file which was renamed to another key is refused.
std::string header_for(std::string_view name, std::string_view value) {
  return cat(kMagic, Sha256().add(name).add(value).digest());
}

// For housekeeping, where a file that cannot be removed is no error.
void try_remove(const fs::path& file) { [[maybe_unused]] const std::error_code ignored = remove_file(file); }

struct Entry {
  fs::path file;
  std::uint64_t bytes;
  FileTime used;
};

// Also removes the temporary files of dead writers. Any other file is not ours, and is left alone.
std::vector<Entry> list_entries(const fs::path& folder) {
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator at(folder, error); !error && at != fs::directory_iterator();
       at.increment(error)) {
    const std::string name = at->path().filename();
    if (std::min(name.find_first_not_of(kDigits), name.size()) != kNameSize) continue;
    const auto status = file_status(at->path());
    if (!status || !status->is_regular) continue;
    if (name.size() == kNameSize) {
      entries.push_back(
          {at->path(), std::max<std::uint64_t>(status->size, kHeaderSize) - kHeaderSize, status->modified});
    } else if (name.ends_with(kTemporarySuffix) &&
               status->modified.seconds < std::time(nullptr) - kTemporarySeconds) {
      try_remove(at->path());
    }
  }
  return entries;
}

void trim(const fs::path& folder, std::uint64_t limit) {
  std::vector<Entry> entries = list_entries(folder);
  std::ranges::sort(entries, std::greater(), &Entry::used);
  std::uint64_t bytes = 0;
  for (const Entry& entry : entries) {
    bytes += entry.bytes;
    if (bytes > limit) try_remove(entry.file);
  }
}

// Returns false if there was no such file.
bool remove_entry(const fs::path& file) {
  const std::error_code error = remove_file(file);
  if (!error) return true;
  if (error == std::errc::no_such_file_or_directory || error == std::errc::not_a_directory ||
      error == std::errc::is_a_directory)
    return false;
  throw std::system_error(error, cat("cannot remove '", file.native(), "'"));
}

std::error_code write_entry(const fs::path& folder, const std::string& name, std::string_view value) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) return error;
  // The name is random, because processes in different containers may have the same id.
  std::random_device random;
  const fs::path temporary = folder / cat(name, ".", random(), "-", random(), kTemporarySuffix);
  error = write_new_file(temporary, cat(header_for(name, value), value));
  if (!error) {
    touch_file(temporary);
    fs::rename(temporary, folder / name, error);
  }
  if (error) try_remove(temporary);
  return error;
}

}  // namespace

struct FileStreamProgramCache::State {
  const std::uint64_t limit;
  const fs::path root;
  const fs::path folder = root / kFolder;
  std::atomic<bool> has_written{false};
  std::atomic<bool> has_warned{false};
};

FileStreamProgramCache::FileStreamProgramCache(const std::string& path,
                                               std::optional<std::uint64_t> max_size_bytes)
    : state_(new State{checked_limit(max_size_bytes),
                       fs::absolute(path.empty() ? user_cache_folder() + "/program-cache" : path)}) {
  refuse_nul(path, "the path");
  const GilRelease gil_release;
  std::error_code error;
  fs::create_directories(state_->root, error);
  // put() reports a disk that is full or read-only.
  if (error == std::errc::not_a_directory || error == std::errc::file_exists ||
      error == std::errc::filename_too_long)
    throw std::system_error(error, cat("cannot keep a program cache in '", state_->root.native(), "'"));
}

FileStreamProgramCache::~FileStreamProgramCache() = default;

std::optional<std::string> FileStreamProgramCache::get(std::string_view key) {
  const GilRelease gil_release;
  const std::string name = file_name(key);
  const fs::path file = state_->folder / name;
  std::string bytes;
  try {
    if (!fs::is_regular_file(file)) return {};
    bytes = read_file(file);
  } catch (const std::system_error&) {
    return {};
  }
  std::string value = bytes.substr(std::min(kHeaderSize, bytes.size()));
  if (!bytes.starts_with(header_for(name, value))) return {};
  touch_file(file);
  return value;
}

void FileStreamProgramCache::put(std::string_view key, std::string_view value) {
  State& state = *state_;
  std::error_code error;
  {
    const GilRelease gil_release;
    const std::string name = file_name(key);
    const bool fits = value.size() <= state.limit;
    if (fits) error = write_entry(state.folder, name, value);
    // A later get() must not return the value that this call was to replace.
    if (error || !fits) try_remove(state.folder / name);
    if (!state.has_written.exchange(true) || state.limit != UINT64_MAX) trim(state.folder, state.limit);
  }
  if (error && !state.has_warned.exchange(true))
    warn(cat("the program cache in '", path(), "' cannot be written: ", error.message()));
}

bool FileStreamProgramCache::erase(std::string_view key) {
  const GilRelease gil_release;
  return remove_entry(state_->folder / file_name(key));
}

std::size_t FileStreamProgramCache::size() const {
  const GilRelease gil_release;
  return list_entries(state_->folder).size();
}

void FileStreamProgramCache::clear() {
  const GilRelease gil_release;
  for (const Entry& entry : list_entries(state_->folder)) remove_entry(entry.file);
}

const std::string& FileStreamProgramCache::path() const { return state_->root.native(); }

}  // namespace tenure
