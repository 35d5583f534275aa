// New memory holds a pattern, so that a program which forgets to fill it goes wrong.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>

namespace sim {

// For memory that the host or another process can read unseen. A large block gets it only at its start.
void write_pattern(std::byte* host, std::size_t size);

// For memory that only simulated work reaches. Each piece gets the pattern when work first touches it, so a
// large block costs nothing before that, and a pool's block is left alone while its last owner still uses it.
class LazyPattern {
 public:
  using Range = std::pair<std::size_t, std::size_t>;

  // Prepares the offsets `wanted` in a block, and returns all of the prepared offsets that adjoin them.
  Range prepare(std::byte* host, std::size_t size, Range wanted);

 private:
  std::map<std::size_t, std::size_t> prepared_;  // Each range's end, by its beginning. No two adjoin.
};

}  // namespace sim
