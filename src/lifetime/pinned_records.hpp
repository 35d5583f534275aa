#pragma once

#include <vector>

#include "lifetime/access.hpp"

namespace tenure::detail {

// Records that stay readable for as long as the list lasts. Destroy it outside any table's mutex.
class PinnedRecords {
 public:
  PinnedRecords() = default;
  PinnedRecords(const PinnedRecords&) = delete;
  PinnedRecords& operator=(const PinnedRecords&) = delete;
  ~PinnedRecords() {
    for (Resource* resource : records) Access::unpin(*resource);
  }
  void add(Resource& resource) {
    records.push_back(&resource);
    Access::pin(resource);
  }

  std::vector<Resource*> records;
};

}  // namespace tenure::detail
