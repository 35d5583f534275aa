// Questions about a node's edges that do not list them all.
#pragma once

#include "tenure/graph_definition.hpp"

namespace tenure::detail {

std::size_t count_neighbors(const GraphNode& node, GraphNode::Side side);
// False if `other` is invalid or belongs to another graph.
bool has_neighbor(const GraphNode& node, GraphNode::Side side, const GraphNode& other);

}  // namespace tenure::detail
