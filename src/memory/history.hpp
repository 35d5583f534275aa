#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/wait.hpp"
#include "lifetime/resource.hpp"
#include "tenure/lifetime.hpp"

namespace tenure::detail {

// What the ledger has seen, kept while tracing is on. Only then does the ledger make the notes.
class History {
 public:
  // One resource's time as live memory.
  struct Holder {
    const char* kind;
    std::string name;
    const char* origin;
    std::size_t bytes;
  };
  // The sums after one change, and the holder that came or went with it, if any.
  struct Step {
    enum class Change : std::uint8_t { none, came, went };
    Clock::time_point time;
    Change change;
    std::size_t holder;  // An index into Copy::holders.
    std::size_t parked;
    std::size_t cached;
    std::size_t reserved;
  };
  struct Copy {
    std::vector<Holder> holders;
    std::vector<std::size_t> live;  // The holders that are live after the last step.
    std::vector<Step> steps;        // The most recent ones. The last is the present.
  };

  static void note_live(Resource& resource) noexcept;
  // Also right for a resource that is not live.
  static void note_dropped(Resource& resource) noexcept;
  static void note_sums() noexcept;
  static void reset_peak() noexcept;

  // These two throw while tracing is off.
  static Copy copy();
  static std::vector<ResourceInfo> at_peak();
};

}  // namespace tenure::detail
