// Binds GraphDefinition, and the methods that add nodes.
#include <nanobind/stl/string.h>

#include "bindings/graph/graph.hpp"
#include "graph/node_ref.hpp"

namespace tenure::python {
namespace {

inline constexpr auto kMemoryTypeName = nb::detail::const_name("tenure.typing.GraphMemoryType | str");
inline constexpr auto kDevicesName = nb::detail::const_name("collections.abc.Iterable[Device | int]");

PyObject* launch_quickly(PyObject* self, std::span<PyObject* const> objects) {
  if (objects.size() < 2 || Py_TYPE(objects[0]) != type_of<LaunchConfig>() ||
      Py_TYPE(objects[1]) != type_of<Kernel>() || !nb::inst_ready(objects[0]) ||
      !nb::inst_ready(objects[1])) {
    return nullptr;
  }
  // The configuration is copied, since another thread may change it once the GIL is released.
  const LaunchConfig config = *nb::inst_ptr<LaunchConfig>(objects[0]);
  const Kernel& kernel = *nb::inst_ptr<Kernel>(objects[1]);
  const KernelArguments arguments(kernel, objects.subspan(2));
  return from_new_node(nb::inst_ptr<GraphPoint>(self)->launch_with(config, kernel, arguments))
      .release()
      .ptr();
}

auto allocate(const GraphPoint& self, IntLike size, DeviceLike device, Raw<kMemoryTypeName> memory_type,
              Raw<kDevicesName> peer_access) {
  GraphAllocOptions options;
  if (!memory_type.is_none())
    options.memory_type = to_enum<GraphMemoryType>(memory_type.object, "GraphMemoryType");
  if (!device.is_none()) options.device = to_device(device).device_id();
  if (!peer_access.is_none()) {
    for (const nb::handle peer : peer_access.object)
      options.peer_access.push_back(to_device({peer}).device_id());
  }
  return from_new_node(self.allocate(to_size(size, "size"), options));
}

void bind_condition(nb::module_& module) {
  nb::class_<GraphCondition> type(
      module, "GraphCondition",
      "The value that one conditional node tests.\n\n"
      "A kernel takes it as a ``cudaGraphConditionalHandle``, and sets it with ``cudaGraphSetConditional``.",
      nb::is_weak_referenceable());
  refuse_construction(type, "create_condition()");
  type.def_ro("handle", &GraphCondition::handle, "The CUgraphConditionalHandle.")
      .def("__repr__", [](const GraphCondition& self) {
        return cat("<GraphCondition handle=", detail::hex(self.handle), ">");
      });
  def_equality(type, [](const GraphCondition& self) { return 2 * self.handle; });
  accept_as_argument<GraphCondition>();
}

void bind_point(nb::module_& module) {
  using Self = const GraphPoint&;
  auto type = bind_handle<GraphPoint>(
      module, "GraphPoint",
      "Where a node can be added: at the start of a GraphDefinition, or after a GraphNode.\n\n"
      "Each method returns the new node, which keeps what it is given. One that fails changes nothing.");
  refuse_construction(type, "a GraphDefinition's methods");
  def_quick<launch_quickly>(
      type, "launch",
      "launch($self, config, kernel, *args)\n--\n\n"
      "Add a kernel, with arguments as ``tenure.launch`` takes them. Clusters and cooperative launches have "
      "to be captured.",
      nb::cpp_function(
          [](Self self, LaunchConfig config, const Kernel& kernel, const nb::args& args) {
            return from_new_node(self.launch_with(config, kernel, ArgumentList(kernel, args)));
          },
          nb::name("launch"), "self"_a, "config"_a, "kernel"_a, "args"_a));
  type.def_prop_ro("is_valid", &GraphPoint::is_valid,
                   "False once it, or a node around it, is destroyed or replaced, or its graph is closed.")
      .def(
          "memcpy",
          [](Self self, OperandLike dst, OperandLike src, IntLike size, nb::handle dst_owner,
             nb::handle src_owner) {
            return from_new_node(self.memcpy(to_operand(dst, dst_owner, "dst"),
                                             to_operand(src, src_owner, "src"), to_size(size, "size")));
          },
          "dst"_a, "src"_a, "size"_a, nb::kw_only(), "dst_owner"_a.none() = nb::none(),
          "src_owner"_a.none() = nb::none(),
          "Add a copy of ``size`` bytes. Each end is a Buffer, an array, or an address with an optional "
          "owner.")
      .def(
          "memset",
          [](Self self, OperandLike dst, nb::handle value, IntLike width, IntLike height, IntLike pitch,
             nb::handle dst_owner) {
            return from_new_node(
                self.memset(to_operand(dst, dst_owner, "dst"), to_pattern(value, width, height, pitch)));
          },
          "dst"_a, "value"_a, "width"_a, "height"_a = 1, "pitch"_a = 0, nb::kw_only(),
          "dst_owner"_a.none() = nb::none(),
          "Add a fill of ``height`` rows of ``width`` elements, ``pitch`` bytes apart.\n\n"
          "``value`` is an int from 0 to 255, or an element of 1, 2 or 4 bytes.")
      .def(
          "callback",
          [](Self self, CallbackLike fn, nb::handle user_data) {
            return from_new_node(self.callback(to_callback(fn, user_data)));
          },
          "fn"_a, nb::kw_only(), "user_data"_a.none() = nb::none(),
          "Add a call of ``fn()`` on a thread of the driver's. It may drop anything, but not call CUDA.\n\n"
          "A ctypes ``void (*)(void*)`` is called with ``user_data``: an address, or bytes that are copied.")
      .def(
          "record",
          [](Self self, const Event& event) { return from_new_node(EventRecordNode{self.record(event)}); },
          "event"_a, "Add a node that records ``event``.")
      .def(
          "wait",
          [](Self self, const Event& event) { return from_new_node(EventWaitNode{self.wait(event)}); },
          "event"_a, "Add a node that waits for ``event``.")
      .def(
          "embed", [](Self self, const GraphDefinition& child) { return from_new_node(self.embed(child)); },
          "child"_a, "Add a copy of ``child``, which may have no allocations or conditionals.")
      .def(
          "join",
          [](Self self, const nb::args& nodes) {
            return from_new_node(EmptyNode{self.join(to_nodes(nodes))});
          },
          nb::sig("def join(self, *nodes: GraphNode) -> EmptyNode"),
          "Add an empty node that follows ``nodes`` too.")
      .def("allocate", allocate, "size"_a, nb::kw_only(), "device"_a.none() = nb::none(),
           "memory_type"_a.none() = "device", "peer_access"_a.none() = nb::none(),
           "Add a node that allocates at its ``dptr`` in each launch. The memory is yours to free.")
      .def(
          "deallocate",
          [](Self self, AddressLike dptr) {
            return from_new_node(self.deallocate(to_address(dptr, "dptr")));
          },
          "dptr"_a, "Add a node that frees what a graph has allocated.")
      .def(
          "if_then",
          [](Self self, const GraphCondition& condition) {
            return from_new_node(IfNode{self.if_then(condition)});
          },
          "condition"_a, "Add a node whose body runs if the condition is not zero.")
      .def(
          "if_else",
          [](Self self, const GraphCondition& condition) {
            return from_new_node(IfElseNode{self.if_else(condition)});
          },
          "condition"_a, "Add a node that runs its first body if the condition is not zero, else its second.")
      .def(
          "while_loop",
          [](Self self, const GraphCondition& condition) {
            return from_new_node(WhileNode{self.while_loop(condition)});
          },
          "condition"_a, "Add a node whose body runs for as long as the condition is not zero.")
      .def(
          "switch",
          [](Self self, const GraphCondition& condition, IntLike count) {
            return from_new_node(SwitchNode{self.switch_(condition, to_unsigned(count.object, "count"))});
          },
          "condition"_a, "count"_a,
          "Add a node that runs the body which the condition numbers, if there is one.");
  def_equality(type, [](Self self) { return self.hash(); });
}

}  // namespace

void bind_graph_definition(nb::module_& module) {
  using Self = const GraphDefinition&;
  bind_condition(module);
  bind_point(module);
  bind_handle<GraphDefinition, GraphPoint>(module, "GraphDefinition",
                                           "A graph that is defined node by node, and keeps what they use.")
      .def(nb::init<>())
      .def(
          "empty", [](Self self) { return from_new_node(EmptyNode{self.empty()}); },
          "Add a node that does nothing.")
      .def(
          "create_condition",
          [](Self self, IntLike default_value) {
            return self.create_condition(to_default_value(default_value));
          },
          "default_value"_a.none() = nb::none(),
          "A condition for one conditional node. With a default, each launch starts from that value.")
      .def(
          "nodes",
          [](Self self) {
            nb::set nodes;
            for (const GraphNode& node : self.nodes()) nodes.add(from_node(node));
            return nodes;
          },
          nb::sig("def nodes(self) -> set[GraphNode]"), "Its nodes, without those of the graphs within them.")
      .def(
          "edges",
          [](Self self) {
            nb::set edges;
            for (const auto& [from, to] : self.edges())
              edges.add(nb::make_tuple(from_node(from), from_node(to)));
            return edges;
          },
          nb::sig("def edges(self) -> set[tuple[GraphNode, GraphNode]]"),
          "Its edges, each from a node to one that follows it.")
      .def(
          "instantiate",
          [](Self self, CompleteOptionsLike options) {
            return self.instantiate(to_complete_options(options));
          },
          "options"_a.none() = nb::none(),
          "An executable graph, which keeps what the nodes use now, and does not need the definition.")
      .def(
          "debug_dot_print",
          [](Self self, PathLike path, PrintOptionsLike options) {
            self.debug_dot_print(to_file_name(path), to_print_options(options));
          },
          "path"_a, "options"_a.none() = nb::none(), "Write the graph to a file, for Graphviz.")
      .def_prop_ro("id", &GraphDefinition::id,
                   "The number by which NVIDIA's tools know it. Needs a driver for CUDA 13.1.")
      .def_prop_ro(
          "handle", [](Self self) { return self.is_valid() ? address_of(self.handle()) : 0; },
          "The CUgraph, or 0 once invalid.\n\n"
          "Once it has been read, what others copy or instantiate from it keeps the operands too.")
      .def(
          "close", [](Self self, bool wait) { self.close({.wait = wait}); }, nb::kw_only(), "wait"_a = false,
          "Release an outermost graph, and make its nodes invalid. Its executables are not affected.")
      .def_prop_ro(
          "is_closed", [](Self self) { return self.is_closed(); },
          "Whether the outermost graph has been closed.")
      .def(
          "__enter__", [](nb::handle self) { return self; }, nb::sig("def __enter__(self) -> typing.Self"))
      .def(
          "__exit__",
          [](Self self, nb::handle, nb::handle value, nb::handle) {
            if (detail::GraphAccess::index(self) == detail::GraphTable::kRoot) close_on_exit(self, value);
          },
          "exc_type"_a.none(), "exc_val"_a.none(), "exc_tb"_a.none())
      // The repr leaves out the handle, because a graph whose handle has been read costs more to maintain.
      .def("__repr__", [](Self self) {
        if (self.is_closed()) return std::string("<GraphDefinition closed>");
        return cat("<GraphDefinition ", self.is_valid() ? "id=" + detail::hex(self.hash()) : "invalid", ">");
      });
}

}  // namespace tenure::python
