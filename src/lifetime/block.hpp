#pragma once

#include <optional>

#include "lifetime/resource.hpp"

namespace tenure::detail {

// Whether the kernels of some context can use a block.
enum class Reachability : std::uint8_t {
  reachable,
  other_device,     // It is on a device that has not given access.
  unknown_address,  // The driver does not know it: it is plain host memory, or a graph has yet to map it.
};

// A resource that is memory. Unlike others, it may be freed in a stream's order, and kept for reuse. The
// first three functions are called only once the block is dead.
class Block : public Resource {
 public:
  // The timeline on which both the free and the block's next user are queued, if there is one. Work that is
  // ordered before them need not have ended.
  virtual Timeline* ordering_timeline() const noexcept { return nullptr; }
  // Puts the block in a cache, in place of its release, and returns true.
  virtual bool try_cache() noexcept { return false; }
  // Releases the block. If its stream cannot take the free now, returns the work to try again after.
  virtual std::optional<Use> try_release() {
    release();
    return std::nullopt;
  }

  // May ask the driver. The caller holds the block.
  virtual Reachability find_reachability(ContextState& /*context*/) { return Reachability::reachable; }
  // The latest context that was found to reach the block for good, which spares its launches the question.
  std::atomic<const ContextState*> reached_from{nullptr};

 protected:
  using Resource::Resource;

 private:
  Block* as_block() noexcept final { return this; }
};

}  // namespace tenure::detail
