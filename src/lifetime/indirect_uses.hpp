// Work stamps a graph or a texture, and not the memory behind it. This finds such work for a given resource.
#pragma once

#include "lifetime/resource.hpp"

namespace tenure::detail {

class IndirectUses {
 public:
  // Notes a resource whose work also uses its parents, and theirs. The caller holds it.
  static void watch(Resource& resource);
  // Returns the pending uses of the watched resources that lead to `parent`. Call it under no lock.
  static Uses of(const Resource& parent);

 private:
  static bool leads_to(Resource& root, const Resource& parent);
};

}  // namespace tenure::detail
