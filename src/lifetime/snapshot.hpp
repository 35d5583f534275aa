#pragma once

#include <atomic>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "lifetime/resource.hpp"
#include "tenure/lifetime.hpp"

namespace tenure::detail {

// A picture of who holds whom, for report() and for Python's collector. It keeps the records, not the
// resources.
class Snapshot {
 public:
  struct Entry {
    Resource* resource;
    std::uint32_t handles;  // Zero once closed.
    std::uint32_t holds;
    // A parent that has no entry was made after the snapshot, and its pointer must not be followed.
    std::vector<Resource*> kept;
  };

  using Holders = std::unordered_map<const Resource*, std::vector<const Entry*>>;

  enum class Purpose { report, collection };
  explicit Snapshot(Purpose purpose);
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;
  ~Snapshot();

  // The number of the latest snapshot for a collection.
  static std::uint64_t latest() noexcept { return latest_.load(); }
  std::uint64_t number() const noexcept { return number_; }
  const std::vector<Entry>& entries() const noexcept { return entries_; }
  // For each resource, the entries that keep it.
  Holders holders() const;
  std::vector<ResourceInfo> describe() const;
  // The names of the streams that have one and have had work, by their timelines.
  using StreamNames = std::unordered_map<const Timeline*, std::string>;
  StreamNames stream_names() const;

  // After a snapshot for a collection: whether the resource has gained no hold or handle since, and keeps no
  // others.
  static bool is_untouched(const Resource& resource) noexcept;
  static bool is_released(const Resource& resource) noexcept;
  // True if work that we know of may still be running for that use.
  static bool is_pending(Use use) noexcept;
  // True if none of the resource's uses is pending.
  static bool is_idle(const Resource& resource);
  // Asks the driver about the work that uses the resource, without waiting.
  static void query_uses(const Resource& resource);
  // Counts closed handles too.
  static std::uint32_t handles(const Resource& resource) noexcept;

 private:
  static std::atomic<std::uint64_t> latest_;

  std::uint64_t number_ = 0;
  std::vector<Entry> entries_;
};

}  // namespace tenure::detail
