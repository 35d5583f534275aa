#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "base/ring.hpp"

namespace tenure::detail {

// Nodes by their member `size`, in eight bins for each doubling. A bitmap leads to the next bin that has any,
// so no operation depends on how many nodes there are.
template <class Node, RingLinks<Node> Node::* kLinks>
class SizeBins {
 public:
  using Bin = Ring<Node, kLinks>;

  bool empty() const noexcept { return next_used(0) == kBins; }

  void add(Node& node) noexcept {
    const std::size_t index = index_of(node.size);
    bins_[index].add(node);
    used_[index / 64] |= std::uint64_t{1} << index % 64;
  }

  void remove(Node& node) noexcept {
    const std::size_t index = index_of(node.size);
    bins_[index].remove(node);
    if (bins_[index].newest() == nullptr) used_[index / 64] &= ~(std::uint64_t{1} << index % 64);
  }

  // Shows `pick` each bin that may have a node of `least` to `most` bytes, the smallest first, until it
  // returns a node.
  template <class Pick>
  Node* search(std::size_t least, std::size_t most, Pick pick) const {
    const std::size_t last = index_of(most);
    for (std::size_t index = next_used(index_of(least)); index <= last; index = next_used(index + 1)) {
      if (Node* node = pick(bins_[index])) return node;
    }
    return nullptr;
  }

 private:
  static constexpr std::size_t kBins = 384;

  // The index is the size as a floating-point number with three bits after the point.
  static std::size_t index_of(std::size_t size) noexcept {
    const std::size_t shift = std::max<std::size_t>(std::bit_width(size), 4) - 4;
    return std::min(8 * shift + (size >> shift), kBins - 1);
  }

  std::size_t next_used(std::size_t index) const noexcept {
    for (; index < kBins; index = index / 64 * 64 + 64) {
      if (const std::uint64_t bits = used_[index / 64] >> index % 64) return index + std::countr_zero(bits);
    }
    return kBins;
  }

  std::array<std::uint64_t, kBins / 64> used_{};
  std::array<Bin, kBins> bins_{};
};

}  // namespace tenure::detail
