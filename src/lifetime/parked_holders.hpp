#pragma once

#include <unordered_map>
#include <vector>

#include "lifetime/resource.hpp"

namespace tenure::detail {

// An index from a resource to the parked resources that hold it, directly or not, for close(wait=True).
// Resources point only to their parents, and searching all of them for each close would take quadratic time.
// The index keeps the records, not the resources.
class ParkedHolders {
 public:
  ParkedHolders() = default;
  ParkedHolders(const ParkedHolders&) = delete;
  ParkedHolders& operator=(const ParkedHolders&) = delete;
  ~ParkedHolders();

  // Enters the resource, and those of its ancestors that are new.
  void add(Resource& parked);
  // How many times add() has been called.
  std::size_t additions() const noexcept { return additions_; }
  // The uses of all that holds `resource`, apart from the caller's one hold. There are none if the user can
  // still reach any holder, since waiting would then release nothing.
  Uses uses_of_holders(const Resource& resource) const;

 private:
  std::unordered_map<Resource*, std::vector<const Resource*>> holders_;  // Each key is pinned.
  std::size_t additions_ = 0;
};

}  // namespace tenure::detail
