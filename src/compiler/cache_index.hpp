// The entries of a program cache's folder, and which of them to evict.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "base/sha256.hpp"
#include "platform/file_system.hpp"

namespace tenure::detail {

// The magic, the version and the checksum come before an entry's value.
inline constexpr std::size_t kCacheHeaderSize = 12 + Sha256::kSize;

struct CacheEntry {
  std::uint64_t bytes = 0;  // The size of the value.
  FileTime used;
};

// Returns the entries by their names. Also removes the temporary files of dead writers. Any other file is not
// ours, and is left alone.
std::map<std::string, CacheEntry> list_cache_entries(const std::filesystem::path& folder);

// What one process knows of the folder. It lists the folder again only after its own writes have come to a
// fraction of the entries or of the limit, so that a write costs the same on average however many there are.
// It is not thread-safe.
class CacheIndex {
 public:
  CacheIndex(std::filesystem::path folder, std::uint64_t limit) : folder_(std::move(folder)), limit_(limit) {}

  // Takes note of a write, and evicts the entries that were used longest ago until the rest fit the limit.
  void trim_after_write(const std::string& name, std::uint64_t bytes);
  // Looks at one entry's file again.
  void refresh(const std::string& name);
  // Makes the next write list the folder.
  void invalidate() { writes_left_ = 0; }

 private:
  void list();
  void add(const std::string& name, const CacheEntry& entry);
  void forget(const std::string& name);

  const std::filesystem::path folder_;
  const std::uint64_t limit_;
  std::map<std::string, CacheEntry> entries_;
  std::set<std::pair<FileTime, std::string>> by_use_;
  std::uint64_t bytes_ = 0;
  // How much may be written before the next listing.
  std::uint64_t writes_left_ = 0;
  std::uint64_t bytes_left_ = 0;
};

}  // namespace tenure::detail
