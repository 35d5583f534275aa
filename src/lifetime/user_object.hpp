#pragma once

#include <string_view>

#include "driver/api.hpp"
#include "lifetime/resource.hpp"

namespace tenure::detail {

// Keeps its parents for a graph that others may own, until the driver has destroyed that graph, its clones
// and its executables. Nobody can wait for that, and it slows the graph's launches, so our own graphs do
// without.
class UserObjectHold : public Resource {
 public:
  static constexpr std::string_view kKind = "foreign graph";

  UserObjectHold();
  const char* kind() const noexcept final { return kKind.data(); }
  static bool any_exists() noexcept;

  // Makes the graph hold this resource. The graph has the only reference to the object that is returned.
  CUuserObject attach_to(CUgraph graph);

 protected:
  void release() override;
};

// Makes the graph hold `resource`, through a UserObjectHold of its own.
CUuserObject attach_user_object(CUgraph graph, Resource& resource);

}  // namespace tenure::detail
