// An update pairs the nodes of two graphs of one shape, and the driver does not say how. But any such pairing
// respects the edges and the nesting. So each node gets a color that depends on those alone, and can only
// have been paired with one of its color. Most colors are unique, and two that collide are merely too
// cautious.
#pragma once

#include "graph/table.hpp"

namespace tenure::detail {

using Color = std::uint64_t;
inline constexpr Color kRootColor = 1;
// That of a node's first, second or later graph.
Color color_within(Color node, std::size_t ordinal) noexcept;

struct Shape {
  // Also enters what others have added to the subtree. Needs a TableLock.
  Shape(GraphTable& table, GraphTable::Index top, Color top_color);

  std::vector<GraphTable::Index> order;  // The subtree's.
  std::vector<Color> colors;             // By index. All the same where a part of the subtree cannot be seen.
  bool has_cycle = false;
};

// These two need a TableLock.
std::vector<GraphTable::Index> nodes_of(GraphTable& table, GraphTable::Index graph);
std::vector<std::pair<GraphTable::Index, GraphTable::Index>> edges_of(GraphTable& table,
                                                                      GraphTable::Index graph);

}  // namespace tenure::detail
