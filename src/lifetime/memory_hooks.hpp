#pragma once

#include "lifetime/resource.hpp"

namespace tenure::detail {

// How the layers below src/memory reach its ledger and its caches. Only the first may be called under a lock.
class MemoryHooks {
 public:
  static MemoryHooks& get() noexcept { return *instance; }

  // Moves the resource's footprint from one sum to another.
  virtual void note_stage(Resource& resource, LifeStage from, LifeStage to) noexcept = 0;
  // Takes a dead resource whose release would stall the device.
  virtual void put_off_release(Resource& resource) noexcept = 0;
  // Makes the releases that were put off, if every stream that we know is idle.
  virtual void release_if_idle() noexcept = 0;
  // Releases what is cached for the stream of that timeline.
  virtual void evict_cache_of(Timeline& timeline) noexcept = 0;

 protected:
  ~MemoryHooks() = default;

  static inline constinit MemoryHooks* instance = nullptr;  // Set as the library is loaded.
};

}  // namespace tenure::detail
