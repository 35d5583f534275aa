// Users keep these files, so format 1 must stay readable: docs/compiling.md gives it, and
// tests/data/program-cache holds a sample. No file is locked, since an entry appears whole by a rename. No
// fsync is needed, since a file that a crash has damaged fails its checksum.
#include <algorithm>
#include <atomic>
#include <filesystem>
#include <mutex>
#include <system_error>

#include "base/file.hpp"
#include "base/interpreter.hpp"
#include "base/sha256.hpp"
#include "base/text.hpp"
#include "base/warning.hpp"
#include "compiler/cache_files.hpp"
#include "compiler/cache_index.hpp"
#include "compiler/caching.hpp"
#include "platform/file_system.hpp"
#include "platform/fork.hpp"

namespace tenure {

using namespace detail;
namespace fs = std::filesystem;

namespace {

constexpr std::string_view kFolder = "v1";
constexpr std::string_view kMagic{"TENUREPC\1\0\0\0", 12};  // The last four bytes are the version.
static_assert(kMagic.size() + Sha256::kSize == kCacheHeaderSize);

// Guards the index of every cache. A fork waits for it, so that the child can go on using the caches.
constinit std::mutex g_index_mutex;

[[gnu::constructor]] void keep_indexes_whole_across_forks() {
  const auto unlock = [] { g_index_mutex.unlock(); };
  add_fork_hooks({.before = [] { g_index_mutex.lock(); }, .in_parent = unlock, .in_child = unlock});
}

// The checksum covers the name, so that a file which was renamed to another key is refused.
std::string header_for(std::string_view name, std::string_view value) {
  return cat(kMagic, Sha256().add(name).add(value).digest());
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

// Returns the permissions of the cache's folder for those whom it is shared with: the group or everyone if
// they may write there, and the group if the folder is setgid. Leave to read alone comes from the usual
// umask, and so says nothing.
fs::perms shared_permissions(const fs::path& root) {
  using enum fs::perms;
  std::error_code error;
  const fs::perms all_bits = fs::status(root, error).permissions();
  if (error) return none;
  const auto has = [&](fs::perms bits) { return (all_bits & bits) != none; };
  const fs::perms shared = all_bits & ((has(group_write | set_gid) ? group_all | set_gid : none) |
                                       (has(others_write) ? others_all : none));
  // A sticky folder, such as /tmp, lets nobody change another's files.
  return has(sticky_bit) ? shared & ~(group_write | others_write) : shared;
}

std::error_code write_entry(const fs::path& root, const std::string& name, std::string_view value) {
  using enum fs::perms;
  if (const std::error_code error = make_private_folders(root)) return error;
  const fs::perms shared = shared_permissions(root);
  std::error_code error;
  if (fs::create_directory(root / kFolder, error)) {
    std::error_code ignored;
    fs::permissions(root / kFolder, owner_all | shared, ignored);
  }
  if (error) return error;
  // Others need leave to write in order to mark the entry as used.
  return replace_file(
      root / kFolder / name, cat(header_for(name, value), value),
      owner_read | owner_write | (shared & (group_read | group_write | others_read | others_write)));
}

}  // namespace

struct FileStreamProgramCache::State {
  const std::uint64_t limit;
  const fs::path root;
  const fs::path folder = root / kFolder;
  CacheIndex index{folder, limit};  // It is used only if there is a limit.
  std::atomic<bool> has_written{false};
  std::atomic<bool> has_warned{false};
};

FileStreamProgramCache::FileStreamProgramCache(const std::string& path,
                                               std::optional<std::uint64_t> max_size_bytes)
    : state_(new State{checked_limit(max_size_bytes),
                       fs::absolute(path.empty() ? user_cache_folder() + "/program-cache" : path)}) {
  refuse_nul(path, "the path");
  const GilRelease gil_release;
  const std::error_code error = make_private_folders(state_->root);
  // put() reports a disk that is full or read-only.
  if (error == std::errc::not_a_directory || error == std::errc::file_exists ||
      error == std::errc::filename_too_long)
    throw std::system_error(error, cat("cannot keep a program cache in '", state_->root.native(), "'"));
}

FileStreamProgramCache::~FileStreamProgramCache() = default;

std::optional<std::string> FileStreamProgramCache::get(std::string_view key) {
  const GilRelease gil_release;
  const std::string name = hex_digest(key);
  const fs::path file = state_->folder / name;
  std::string bytes;
  try {
    if (!fs::is_regular_file(file)) return {};
    bytes = read_file(file);
  } catch (const std::system_error&) {
    return {};
  }
  std::string value = bytes.substr(std::min(kCacheHeaderSize, bytes.size()));
  if (!bytes.starts_with(header_for(name, value))) return {};
  touch_file(file);
  return value;
}

void FileStreamProgramCache::put(std::string_view key, std::string_view value) {
  State& state = *state_;
  std::error_code error;
  {
    const GilRelease gil_release;
    const std::string name = hex_digest(key);
    const bool fits = value.size() <= state.limit;
    if (fits) error = write_entry(state.root, name, value);
    // A later get() must not return the value that this call was to replace.
    if (error || !fits) try_remove(state.folder / name);
    if (state.limit != UINT64_MAX) {
      const std::lock_guard lock(g_index_mutex);
      state.index.trim_after_write(name, value.size());
    } else if (!state.has_written.exchange(true)) {
      list_cache_entries(state.folder);  // This removes what dead writers have left.
    }
  }
  if (error && !state.has_warned.exchange(true))
    warn(cat("the program cache in '", path(), "' cannot be written: ", error.message()));
}

bool FileStreamProgramCache::erase(std::string_view key) {
  const GilRelease gil_release;
  const std::string name = hex_digest(key);
  const bool existed = remove_entry(state_->folder / name);
  const std::lock_guard lock(g_index_mutex);
  state_->index.refresh(name);
  return existed;
}

std::size_t FileStreamProgramCache::size() const {
  const GilRelease gil_release;
  return list_cache_entries(state_->folder).size();
}

void FileStreamProgramCache::clear() {
  const GilRelease gil_release;
  const std::lock_guard lock(g_index_mutex);
  state_->index.invalidate();
  for (const auto& [name, entry] : list_cache_entries(state_->folder)) remove_entry(state_->folder / name);
}

const std::string& FileStreamProgramCache::path() const { return state_->root.native(); }

}  // namespace tenure
