#include "ptx/vector_clock.hpp"

#include <bit>

namespace sim::ptx {
namespace {

std::uint64_t above(std::uint64_t key, std::uint64_t bit) { return key & ~(2 * bit - 1); }

}  // namespace

// A node of an immutable radix tree. Its keys agree above `bit` and differ in it.
struct VectorClock::Node {
  std::uint64_t prefix;  // A leaf's whole key.
  std::uint64_t bit;     // Zero for a leaf.
  std::uint32_t time;
  Tree low, high;
};

VectorClock::Tree VectorClock::join(const Tree& a, const Tree& b) {
  if (!a || a == b) return b;
  if (!b) return a;
  if (a->bit < b->bit) return join(b, a);
  const auto with_children = [&](Tree low, Tree high) {
    if (low == b->low && high == b->high) return b;
    if (low == a->low && high == a->high) return a;
    return std::make_shared<const Node>(Node{a->prefix, a->bit, 0, std::move(low), std::move(high)});
  };
  if (a->bit == b->bit && a->prefix == b->prefix) {
    if (a->bit == 0) return a->time > b->time ? a : b;
    return with_children(join(a->low, b->low), join(a->high, b->high));
  }
  if (a->bit > b->bit && above(b->prefix, a->bit) == a->prefix) {
    return b->prefix & a->bit ? with_children(a->low, join(a->high, b))
                              : with_children(join(a->low, b), a->high);
  }
  const std::uint64_t bit = std::bit_floor(a->prefix ^ b->prefix);
  const bool swapped = (a->prefix & bit) != 0;
  return std::make_shared<const Node>(Node{above(a->prefix, bit), bit, 0, swapped ? b : a, swapped ? a : b});
}

std::uint32_t VectorClock::at(std::uint64_t key) const {
  const Node* node = root_.get();
  while (node && node->bit != 0) node = (key & node->bit ? node->high : node->low).get();
  return node && node->prefix == key ? node->time : 0;
}

void VectorClock::advance(std::uint64_t key, std::uint32_t time) {
  if (at(key) < time) root_ = join(root_, std::make_shared<const Node>(Node{key, 0, time}));
}

void VectorClock::merge(const VectorClock& other) {
  if (other.root_ && other.root_ != root_) root_ = join(root_, other.root_);
}

}  // namespace sim::ptx
