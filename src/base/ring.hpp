#pragma once

namespace tenure::detail {

template <class Node>
struct RingLinks {
  Node* older = nullptr;
  Node* newer = nullptr;
};

// A list of nodes in the order of their arrival, linked through one of their members. It is one pointer, and
// never allocates. The oldest node follows the newest, so both ends are at hand.
template <class Node, RingLinks<Node> Node::* kLinks>
class Ring {
 public:
  // These four return null where there is no such node.
  Node* newest() const noexcept { return newest_; }
  Node* oldest() const noexcept { return newest_ != nullptr ? (newest_->*kLinks).newer : nullptr; }
  Node* older_than(Node& node) const noexcept { return &node != oldest() ? (node.*kLinks).older : nullptr; }
  Node* newer_than(Node& node) const noexcept { return &node != newest_ ? (node.*kLinks).newer : nullptr; }

  void add(Node& node) noexcept {
    if (newest_ == nullptr) {
      node.*kLinks = {&node, &node};
    } else {
      Node* const first = oldest();
      node.*kLinks = {newest_, first};
      (newest_->*kLinks).newer = (first->*kLinks).older = &node;
    }
    newest_ = &node;
  }

  void remove(Node& node) noexcept {
    const auto [older, newer] = node.*kLinks;
    (older->*kLinks).newer = newer;
    (newer->*kLinks).older = older;
    if (newest_ == &node) newest_ = older != &node ? older : nullptr;
  }

 private:
  Node* newest_ = nullptr;
};

}  // namespace tenure::detail
