#pragma once

#include <array>
#include <unordered_map>

#include "driver/context_state.hpp"
#include "stream/operation.hpp"

namespace tenure::detail {

// Decides which operations of one stream may be held back. A wrong call has to raise at once, so an operation
// is held only if the driver is sure to accept it later.
class BatchAdmission {
 public:
  enum class Verdict : std::uint8_t {
    hold,
    direct,
    first_of_kind,  // Once the driver has accepted this launch, call note_accepted().
  };

  explicit BatchAdmission(ContextState& context) noexcept : context_(context) {}

  // The operation is a launch, a fill or a copy. `memory` is set to a hash of the allocations that a fill or
  // a copy touches.
  Verdict judge(const Operation& operation, std::uint64_t& memory) const;
  void note_accepted(const op::Launch& launch) noexcept;
  void clear() noexcept { accepted_.clear(); }

 private:
  // The driver accepts any grid within the device's limits for a kind of launch that it has accepted once.
  struct Kind {
    bool operator==(const Kind&) const = default;

    CUkernel kernel;
    std::array<unsigned, 3> block;
  };
  struct Hash {
    std::size_t operator()(const Kind& kind) const noexcept;
  };
  struct Accepted {
    unsigned shared_bytes = 0;  // The most that a launch of the kind has had.
    bool has_clusters = false;  // The kernel's own attributes ask for clusters, which restrict its grid.
  };

  Verdict judge(const op::Launch& launch) const;
  bool is_own_device_memory(CUdeviceptr address, std::size_t size, std::uint64_t& memory) const;

  ContextState& context_;
  std::unordered_map<Kind, Accepted, Hash> accepted_;
};

}  // namespace tenure::detail
