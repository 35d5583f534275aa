#pragma once

#include <vector>

#include "lifetime/resource.hpp"

namespace tenure::detail {

// The list of every resource that has not been released. It keeps none of them alive.
class ResourceRegistry {
 public:
  static void add(Resource& resource) noexcept;
  static void remove(Resource& resource) noexcept;
  // All the resources, each with a pin that the caller has to take off.
  static std::vector<Resource*> pin_all();
};

}  // namespace tenure::detail
