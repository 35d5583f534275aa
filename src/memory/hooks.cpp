// What the lower layers ask of this one.
#include "lifetime/memory_hooks.hpp"
#include "memory/cache.hpp"
#include "memory/ledger.hpp"

namespace tenure::detail {
namespace {

class Hooks final : public MemoryHooks {
 public:
  static void install() noexcept { instance = &immortal<Hooks>(); }

  void note_stage(Resource& resource, LifeStage from, LifeStage to) noexcept override {
    Ledger::note_stage(resource, from, to);
  }
  void put_off_release(Resource& resource) noexcept override { Cache::stalling().try_put(resource); }
  void release_if_idle() noexcept override { Cache::stalling().evict_if_idle(); }
  void evict_cache_of(Timeline& timeline) noexcept override { Cache::of(timeline).evict(); }
};

[[gnu::constructor]] void install_hooks() { Hooks::install(); }

}  // namespace
}  // namespace tenure::detail
