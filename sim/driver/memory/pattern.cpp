#include "driver/memory/pattern.hpp"

#include <algorithm>
#include <cstring>

namespace sim {
namespace {

constexpr int pattern = 0xCD;
constexpr std::size_t piece = 64 << 10;
constexpr std::size_t most_at_once = 1 << 20;

}  // namespace

void write_pattern(std::byte* host, std::size_t size) {
  std::memset(host, pattern, std::min(size, most_at_once));
}

LazyPattern::Range LazyPattern::prepare(std::byte* host, std::size_t size, Range wanted) {
  for (std::size_t begin = wanted.first / piece * piece;; begin += piece) {
    auto next = prepared_.upper_bound(begin);
    auto range = next == prepared_.begin() ? prepared_.end() : std::prev(next);
    if (range == prepared_.end() || range->second < begin) range = prepared_.emplace_hint(next, begin, begin);
    if (range->second == begin) {
      range->second = std::min(begin + piece, size);
      std::memset(host + begin, pattern, range->second - begin);
    }
    if (next != prepared_.end() && next->first == range->second)
      range->second = prepared_.extract(next).mapped();
    if (range->second >= wanted.second) return *range;
  }
}

}  // namespace sim
