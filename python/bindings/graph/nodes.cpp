// Binds the nodes of a definition.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include "bindings/base/imports.hpp"
#include "bindings/graph/graph.hpp"
#include "graph/edges.hpp"

namespace tenure::python {
namespace {

using detail::hex;
using Side = GraphNode::Side;

template <class Node, class Base = GraphNode>
nb::class_<Node, Base> bind_node(nb::module_& module, const char* name, const char* doc) {
  auto type = bind_handle<Node, Base>(module, name, doc);
  refuse_construction(type, "a GraphDefinition's methods");
  unregister_on_dealloc(type);
  return type;
}

// Returns no details if the kernel is closed or belongs to another library.
std::string kernel_details(const KernelNode& node) {
  try {
    return cat(" kernel=", node.kernel().name());
  } catch (const Error&) {
    return "";
  }
}

std::string details(const GraphNode& node) {
  switch (node.type()) {
    case GraphNodeType::memcpy: return cat(" size=", node.as<MemcpyNode>().size());
    case GraphNodeType::memset: return cat(" dptr=", hex(node.as<MemsetNode>().dptr()));
    case GraphNodeType::mem_alloc: return cat(" dptr=", hex(node.as<AllocNode>().dptr()));
    case GraphNodeType::mem_free: return cat(" dptr=", hex(node.as<FreeNode>().dptr()));
    case GraphNodeType::kernel: return kernel_details(node.as<KernelNode>());
    default: return "";
  }
}

Side side_of(bool forward) { return forward ? Side::succ : Side::pred; }

std::optional<std::size_t> size_if_given(IntLike value, const char* what) {
  return value.is_none() ? std::nullopt : std::optional(to_size(value, what));
}

std::optional<GraphOperand> operand_if_given(OperandLike value, nb::handle owner, const char* what) {
  if (!value.is_none()) return to_operand(value, owner, what);
  if (!owner.is_none()) throw std::invalid_argument(cat(what, "_owner requires ", what));
  return std::nullopt;
}

void bind_base(nb::module_& module) {
  using Self = const GraphNode&;
  auto type = bind_node<GraphNode, GraphPoint>(module, "GraphNode",
                                               "A node of a definition. It keeps its graph alive.");
  for (const bool forward : {false, true}) {
    type.def_prop_rw(
        forward ? "succ" : "pred",
        [forward](nb::handle self) { return import_from("tenure._neighbors", "Neighbors")(self, forward); },
        [forward](Self self, nb::handle nodes) { self.set_neighbors(side_of(forward), to_nodes(nodes)); },
        nb::for_getter(nb::sig(forward ? "def succ(self) -> tenure._neighbors.Neighbors"
                                       : "def pred(self) -> tenure._neighbors.Neighbors")),
        nb::for_setter(
            nb::sig(forward ? "def succ(self, nodes: collections.abc.Iterable[GraphNode], /) -> None"
                            : "def pred(self, nodes: collections.abc.Iterable[GraphNode], /) -> None")),
        nb::for_getter(forward ? "The nodes that follow it, as a set whose changes edit the graph."
                               : "The nodes that it follows, as a set whose changes edit the graph."));
  }
  type.def_prop_ro(
          "type",
          [](Self self) -> nb::object {
            if (!self.is_valid()) return nb::none();
            return import_from("tenure.typing", "GraphNodeType")(static_cast<int>(self.type()));
          },
          nb::sig("def type(self) -> tenure.typing.GraphNodeType | None"), "Its type, or None once invalid.")
      .def_prop_ro("graph", &GraphNode::graph, "The graph that it is a node of.")
      .def_prop_ro(
          "handle",
          [](Self self) { return self.is_valid() ? std::optional(address_of(self.handle())) : std::nullopt; },
          "The CUgraphNode, or None once invalid.")
      .def_prop_ro("local_id", &GraphNode::local_id,
                   "Its number within its graph. Needs a driver for CUDA 13.1.")
      .def_prop_ro("tools_id", &GraphNode::tools_id,
                   "The number that profilers report for it. Needs a driver for CUDA 13.1.")
      .def("destroy", &GraphNode::destroy,
           "Remove it and its edges, and let go of what it uses. A second call does nothing.")
      .def("__repr__", [](nb::pointer_and_handle<GraphNode> self) {
        const std::string text = self.p->is_valid()
                                     ? cat("handle=", hex(address_of(self.p->handle())), details(*self.p))
                                     : "invalid";
        return nb::str("<{} {}>").format(self.h.type().attr("__name__"), text.c_str());
      });

  // These functions serve tenure._neighbors.
  module
      .def(
          "neighbors",
          [](Self node, bool forward) {
            nb::list nodes;
            if (!node.is_valid()) return nodes;
            for (const GraphNode& neighbor : node.neighbors(side_of(forward)))
              nodes.append(from_node(neighbor));
            return nodes;
          },
          nb::sig("def neighbors(node: GraphNode, forward: bool, /) -> list[GraphNode]"),
          "What succ, or else pred, holds now.")
      .def(
          "count_neighbors",
          [](Self node, bool forward) {
            return node.is_valid() ? detail::count_neighbors(node, side_of(forward)) : 0;
          },
          "How many nodes succ, or else pred, holds now.")
      .def(
          "has_neighbor",
          [](Self node, bool forward, Self other) {
            return node.is_valid() && detail::has_neighbor(node, side_of(forward), other);
          },
          "Whether succ, or else pred, holds the other node now.")
      .def(
          "connect",
          [](Self node, bool forward, nb::handle others) {
            node.connect(side_of(forward), to_nodes(others));
          },
          "Add nodes to succ, or else to pred.")
      .def(
          "disconnect",
          [](Self node, bool forward, nb::handle others) {
            const std::vector<GraphNode> nodes = to_nodes(others);
            if (node.is_valid()) node.disconnect(side_of(forward), nodes);
          },
          "Take nodes out of succ, or else out of pred.");
}

void update_kernel(const KernelNode& self, std::optional<LaunchConfig> config, const Kernel* kernel,
                   ArgumentsLike args) {
  if (args.is_none()) {
    if (kernel != nullptr) throw std::invalid_argument("changing kernel requires args, if only args=()");
    return self.update(config ? *config : self.config());
  }
  const Kernel code = kernel != nullptr ? *kernel : self.kernel();
  self.update_with(config ? *config : self.config(), code, ArgumentList(code, args.object));
}

void bind_kernel_node(nb::module_& module) {
  using Self = const KernelNode&;
  static constexpr auto extents = [](Dim3 size) { return std::tuple(size.x, size.y, size.z); };
  bind_node<KernelNode>(module, "KernelNode", "Runs a kernel.")
      .def_prop_ro("kernel", &KernelNode::kernel, "Its kernel.")
      .def_prop_ro("config", &KernelNode::config, "Its grid, block and shared memory.")
      .def_prop_ro(
          "grid", [](Self self) { return extents(self.config().grid); }, "Its grid, in blocks.")
      .def_prop_ro(
          "block", [](Self self) { return extents(self.config().block); }, "Its block, in threads.")
      .def_prop_ro(
          "shmem_size", [](Self self) { return self.config().shmem_size; },
          "The bytes of dynamic shared memory for each block.")
      .def("update", update_kernel, nb::kw_only(), "config"_a.none() = nb::none(),
           "kernel"_a.none() = nb::none(), "args"_a.none() = nb::none(),
           "Change what is given, and keep the rest. A new ``kernel`` needs ``args``.");
}

void bind_transfers(nb::module_& module) {
  bind_node<MemcpyNode>(module, "MemcpyNode", "Copies bytes.")
      .def_prop_ro("dst", &MemcpyNode::dst, "The address that it copies to.")
      .def_prop_ro("src", &MemcpyNode::src, "The address that it copies from.")
      .def_prop_ro("size", &MemcpyNode::size, "How many bytes it copies.")
      .def(
          "update",
          [](const MemcpyNode& self, OperandLike dst, OperandLike src, IntLike size, nb::handle dst_owner,
             nb::handle src_owner) {
            self.update({operand_if_given(dst, dst_owner, "dst"), operand_if_given(src, src_owner, "src"),
                         size_if_given(size, "size")});
          },
          nb::kw_only(), "dst"_a.none() = nb::none(), "src"_a.none() = nb::none(),
          "size"_a.none() = nb::none(), "dst_owner"_a.none() = nb::none(), "src_owner"_a.none() = nb::none(),
          "Change what is given, and keep the rest.");

  using Self = const MemsetNode&;
  bind_node<MemsetNode>(module, "MemsetNode", "Fills rows of memory.")
      .def_prop_ro("dptr", &MemsetNode::dptr, "The address of the first row.")
      .def_prop_ro(
          "value", [](Self self) { return self.pattern().value; }, "What each element gets.")
      .def_prop_ro(
          "element_size", [](Self self) { return self.pattern().element_size; }, "The bytes of an element.")
      .def_prop_ro(
          "width", [](Self self) { return self.pattern().width; }, "The elements in a row.")
      .def_prop_ro(
          "height", [](Self self) { return self.pattern().height; }, "The number of rows.")
      .def_prop_ro(
          "pitch", [](Self self) { return self.pattern().pitch; }, "The bytes from one row to the next.")
      .def(
          "update",
          [](Self self, OperandLike dst, nb::handle value, IntLike width, IntLike height, IntLike pitch,
             nb::handle dst_owner) {
            MemsetChanges changes{.dst = operand_if_given(dst, dst_owner, "dst"),
                                  .width = size_if_given(width, "width"),
                                  .height = size_if_given(height, "height"),
                                  .pitch = size_if_given(pitch, "pitch")};
            if (!value.is_none()) {
              const MemsetPattern element = to_pattern(value);
              changes.value = element.value;
              changes.element_size = element.element_size;
            }
            self.update(changes);
          },
          nb::kw_only(), "dst"_a.none() = nb::none(), "value"_a.none() = nb::none(),
          "width"_a.none() = nb::none(), "height"_a.none() = nb::none(), "pitch"_a.none() = nb::none(),
          "dst_owner"_a.none() = nb::none(), "Change what is given, and keep the rest.");
}

void bind_memory_nodes(nb::module_& module) {
  using Self = const AllocNode&;
  bind_node<AllocNode>(module, "AllocNode", "Allocates memory, at the same address in each launch.")
      .def_prop_ro("dptr", &AllocNode::dptr, "The address.")
      .def_prop_ro("bytesize", &AllocNode::bytesize, "How many bytes it allocates.")
      .def_prop_ro(
          "device_id", [](Self self) { return self.options().device.value_or(0); }, "The memory's device.")
      .def_prop_ro(
          "memory_type", [](Self self) { return from_enum(self.options().memory_type, "GraphMemoryType"); },
          nb::sig("def memory_type(self) -> tenure.typing.GraphMemoryType"), "The kind of memory.")
      .def_prop_ro(
          "peer_access", [](Self self) { return to_tuple(self.options().peer_access); },
          "The devices that were given access.");
  bind_node<FreeNode>(module, "FreeNode", "Frees what a graph has allocated.")
      .def_prop_ro("dptr", &FreeNode::dptr, "The address.");
}

template <class Node>
void bind_event_node(nb::module_& module, const char* name, const char* doc) {
  bind_node<Node>(module, name, doc)
      .def_prop_ro("event", &Node::event, "Its event.")
      .def("update", &Node::update, "event"_a, "Use another event.");
}

void bind_conditionals(nb::module_& module) {
  using Self = const ConditionalNode&;
  bind_node<ConditionalNode>(module, "ConditionalNode",
                             "Runs bodies as a condition says. One that another library added shows neither.")
      .def_prop_ro("condition", &ConditionalNode::condition, "The condition that it tests.")
      .def_prop_ro(
          "cond_type",
          [](Self self) {
            const auto type = self.cond_type();
            return type ? from_enum(*type, "GraphConditionalType") : nb::none();
          },
          nb::sig("def cond_type(self) -> tenure.typing.GraphConditionalType | None"),
          "Whether it is an if, a while or a switch.")
      .def_prop_ro("branches", [](Self self) { return to_tuple(self.branches()); }, "Its bodies.");
  const auto first = [](Self self) { return self.branches().front(); };
  bind_node<IfNode, ConditionalNode>(module, "IfNode", "Runs its body if the condition is not zero.")
      .def_prop_ro("then", first, "Its body.");
  bind_node<IfElseNode, ConditionalNode>(module, "IfElseNode", "Runs one of two bodies.")
      .def_prop_ro("then", first, "The body for a condition that is not zero.")
      .def_prop_ro(
          "else_", [](Self self) { return self.branches().back(); },
          "The body for a condition that is zero.");
  bind_node<WhileNode, ConditionalNode>(module, "WhileNode", "Repeats its body until the condition is zero.")
      .def_prop_ro("body", first, "Its body.");
  bind_node<SwitchNode, ConditionalNode>(module, "SwitchNode", "Runs the body that the condition numbers.");
}

}  // namespace

void bind_graph_nodes(nb::module_& module) {
  bind_base(module);
  bind_kernel_node(module);
  bind_transfers(module);
  bind_memory_nodes(module);
  bind_conditionals(module);
  bind_node<EmptyNode>(module, "EmptyNode", "Only orders other nodes.");
  bind_event_node<EventRecordNode>(module, "EventRecordNode", "Records an event.");
  bind_event_node<EventWaitNode>(module, "EventWaitNode", "Waits for an event.");
  bind_node<ChildGraphNode>(module, "ChildGraphNode", "Runs a copy of another graph.")
      .def_prop_ro("child_graph", &ChildGraphNode::child_graph, "The node's own copy, which can be edited.")
      .def("update", &ChildGraphNode::update, "child"_a,
           "Take a copy of ``child`` instead. The old copy and its nodes become invalid.");
  bind_node<HostCallbackNode>(module, "HostCallbackNode", "Calls a function on the host.")
      .def_prop_ro(
          "callback",
          [](const HostCallbackNode& self) {
            const nb::object kept = object_of(self.owner());
            return PyCallable_Check(kept.ptr()) != 0 ? kept : nb::none();
          },
          nb::sig("def callback(self) -> typing.Any"), "The Python callable, or None for a function pointer.")
      .def(
          "update",
          [](const HostCallbackNode& self, CallbackLike fn, nb::handle user_data) {
            self.update(to_callback(fn, user_data));
          },
          "fn"_a, nb::kw_only(), "user_data"_a.none() = nb::none(), "Call another function.");
}

}  // namespace tenure::python
