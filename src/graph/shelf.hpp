#pragma once

#include <array>
#include <span>
#include <vector>

#include "graph/node_resources.hpp"

namespace tenure::detail {

// The bundles that a graph keeps. Loops repeat their launches, and the nodes of those share one bundle, in
// one slot of the graph's resource. All calls need the graph's mutex.
class Shelf {
 public:
  using Slot = std::uint32_t;
  static constexpr Slot kEmpty = ~Slot{0};

  // Nothing else may use the slots of `graph`.
  explicit Shelf(Resource& graph) noexcept : graph_(graph) {}

  Bundle* operator[](Slot slot) const noexcept { return slot != kEmpty ? items_[slot].bundle : nullptr; }
  // A bundle that came lately and keeps just those operands, or null. To share it, add() it next.
  Bundle* find(const ContextState* context, std::span<Resource* const> operands) noexcept {
    const auto match = [&]() -> Bundle* {
      Bundle* known = found_ < items_.size() ? items_[found_].bundle : nullptr;
      return known != nullptr && known->keeps_just(operands) && known->context() == context ? known : nullptr;
    };
    if (Bundle* same = match()) return same;
    found_ = recent_[hash(operands)];
    return match();
  }
  // For one more node. The caller holds the bundle, or has found it. Null gives kEmpty.
  Slot add(Bundle* bundle) {
    if (bundle == nullptr) return kEmpty;
    if (found_ >= items_.size() || items_[found_].bundle != bundle) return add_new(*bundle);
    ++items_[found_].nodes;
    return found_;
  }
  void remove(Slot slot, Garbage& garbage);
  // Frees the tables of a graph that is being released. Its slots keep the bundles until that is over.
  void clear() noexcept;

 private:
  struct Item {
    Bundle* bundle = nullptr;  // Null while the slot is vacant.
    std::uint32_t nodes = 0;
    Slot next_vacant = kEmpty;
  };
  static constexpr int kHashBits = 6;

  static std::size_t hash(std::span<Resource* const> operands) noexcept {
    std::uint64_t sum = 0;
    for (const Resource* operand : operands) sum = 3 * sum + reinterpret_cast<std::uintptr_t>(operand);
    return sum * 0x9e3779b97f4a7c15 >> (64 - kHashBits);
  }
  Slot add_new(Bundle& bundle);

  Resource& graph_;
  std::vector<Item> items_;  // One for each slot.
  Slot vacant_ = kEmpty;
  Slot found_ = kEmpty;
  std::array<Slot, 1 << kHashBits> recent_{};  // By the hash of the operands.
};

}  // namespace tenure::detail
