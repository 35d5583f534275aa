#include "compiler/cache_index.hpp"

#include <algorithm>
#include <ctime>

#include "compiler/cache_files.hpp"

namespace tenure::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kNameSize = 2 * Sha256::kSize;
constexpr std::time_t kTemporarySeconds = 3600;  // The writer of an older temporary file has died.
// Between two listings a process writes at most one part in this many, which others do not know of.
constexpr std::uint64_t kParts = 16;

CacheEntry entry_of(const FileStatus& status) {
  return {std::max<std::uint64_t>(status.size, kCacheHeaderSize) - kCacheHeaderSize, status.modified};
}

}  // namespace

std::map<std::string, CacheEntry> list_cache_entries(const fs::path& folder) {
  std::map<std::string, CacheEntry> entries;
  std::error_code error;
  for (fs::directory_iterator at(folder, error); !error && at != fs::directory_iterator();
       at.increment(error)) {
    const std::string name = at->path().filename();
    if (std::min(name.find_first_not_of(kHexDigits), name.size()) != kNameSize) continue;
    const auto status = file_status(at->path());
    if (!status || !status->is_regular) continue;
    if (name.size() == kNameSize) {
      entries.emplace(name, entry_of(*status));
    } else if (name.ends_with(kTemporarySuffix) &&
               status->modified.seconds < std::time(nullptr) - kTemporarySeconds) {
      try_remove(at->path());
    }
  }
  return entries;
}

void CacheIndex::trim_after_write(const std::string& name, std::uint64_t bytes) {
  if (writes_left_ == 0 || bytes > bytes_left_) {
    list();
  } else {
    --writes_left_;
    bytes_left_ -= bytes;
    refresh(name);
  }
  while (bytes_ > limit_) {
    const auto [used, oldest] = *by_use_.begin();
    // A get() in any process may have used the entry since it was last looked at.
    refresh(oldest);
    if (!by_use_.contains({used, oldest})) continue;
    try_remove(folder_ / oldest);
    forget(oldest);
  }
}

void CacheIndex::refresh(const std::string& name) {
  forget(name);
  if (const auto status = file_status(folder_ / name); status && status->is_regular)
    add(name, entry_of(*status));
}

void CacheIndex::list() {
  entries_.clear();
  by_use_.clear();
  bytes_ = 0;
  for (const auto& [name, entry] : list_cache_entries(folder_)) add(name, entry);
  writes_left_ = entries_.size() / kParts;
  bytes_left_ = limit_ / kParts;
}

void CacheIndex::add(const std::string& name, const CacheEntry& entry) {
  by_use_.emplace(entry.used, name);
  entries_.emplace(name, entry);
  bytes_ += entry.bytes;
}

void CacheIndex::forget(const std::string& name) {
  const auto entry = entries_.extract(name);
  if (entry.empty()) return;
  by_use_.erase({entry.mapped().used, name});
  bytes_ -= entry.mapped().bytes;
}

}  // namespace tenure::detail
