// A node has one Python object at a time, so that programs can tell nodes apart with `is`.
#pragma once

#include "bindings/base/quick.hpp"
#include "tenure/graph_definition.hpp"

namespace tenure::python {

// Returns the node's Python object, or an invalid object if the node has none now.
nb::object find_node_object(const GraphNode& node);
// Makes `object` its node's Python object, unless the node has one already. Returns whichever it is.
nb::object register_node_object(nb::object object);
// Makes the objects of a class of node leave the table as they die. Each such class needs this.
void unregister_on_dealloc(nb::handle type);

// Returns the Python object of a node that has just been added. Node must be the class that from_node()
// picks.
template <class Node>
nb::typed<nb::object, Node> from_new_node(Node node) {
  return nb::typed<nb::object, Node>(register_node_object(to_new_object(std::move(node))));
}

}  // namespace tenure::python
