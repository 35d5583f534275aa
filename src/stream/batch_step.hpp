#pragma once

#include <array>
#include <variant>
#include <vector>

#include "stream/operation.hpp"

namespace tenure::detail {

// A launch, fill or copy that outlasts the call which submitted it: in a batch, or as what a graph's node
// does now. It has its own copy of the arguments, and owns nothing else.
class BatchStep {
 public:
  // Reuses the memory that the step has, so that holding an operation seldom allocates.
  // `memory` tells the allocations of a fill or a copy from earlier ones at the same addresses. The driver
  // looks an allocation up only when a node is set, so that node has to be patched for a new one.
  void assign(const Operation& operation, std::uint64_t memory);

  bool is_launch() const noexcept { return std::holds_alternative<Launch>(what_); }
  // Steps of one type can be the same node of a graph.
  std::uint64_t type() const noexcept;
  // Steps of one identity differ only in what is cheap to patch.
  std::uint64_t identity() const noexcept { return identity_; }
  bool operator==(const BatchStep& other) const = default;

  // Gives the step to the driver by itself.
  void issue_directly(ContextState& context, CUstream stream) const;
  // Runs `use` with the step as the parameters of a node.
  void as_node(CUcontext context, FunctionRef<void(CUgraphNodeParams&)> use) const;

 private:
  struct Launch {
    bool operator==(const Launch&) const = default;

    std::vector<std::byte> values;
    CUfunction function;
    CUkernel kernel;
    std::array<unsigned, 7> shape;  // The grid, the block and the bytes of shared memory.
    std::vector<std::uint32_t> offsets;
  };
  using Pointers = SmallVector<void*, 32>;

  static void** point_into(const Launch& launch, Pointers& pointers);

  std::uint64_t identity_ = 0;
  std::uint64_t memory_ = 0;
  std::variant<Launch, op::Fill, op::Copy> what_;
};

// Mixes one more value into a hash.
constexpr std::uint64_t mix_hash(std::uint64_t hash, std::uint64_t value) noexcept {
  const std::uint64_t product = (hash ^ value) * 0x9e3779b97f4a7c15;
  return product ^ (product >> 29);
}

}  // namespace tenure::detail
