#pragma once

#include <cstdint>
#include <memory>

namespace sim::ptx {

// A time for each of any number of keys. Clocks share their parts, so a copy is free and a merge costs only
// as much as the two differ. That keeps a counter which every block of a grid increments cheap.
class VectorClock {
 public:
  explicit operator bool() const { return root_ != nullptr; }
  // Whether one is a copy of the other.
  bool operator==(const VectorClock&) const = default;
  // Zero for a key that it doesn't have.
  std::uint32_t at(std::uint64_t key) const;
  // Each keeps the later time of a key.
  void advance(std::uint64_t key, std::uint32_t time);
  void merge(const VectorClock& other);

 private:
  struct Node;
  using Tree = std::shared_ptr<const Node>;
  static Tree join(const Tree& a, const Tree& b);

  Tree root_;
};

}  // namespace sim::ptx
