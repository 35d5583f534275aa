// Binds executable graphs and their nodes.
#include <nanobind/stl/string.h>

#include "bindings/graph/graph.hpp"

namespace tenure::python {
namespace {

template <GraphNodeType Type>
struct View : ExecutableGraphNode {};

using NodeSelf = const ExecutableGraphNode&;

int traverse_view(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (!nb::inst_ready(self)) return 0;
  const auto& view = *nb::inst_ptr<ExecutableGraphNode>(self);
  const int result = visit_handle(view.graph(), visit, arg);
  return result != 0 ? result : visit_handle(view.node(), visit, arg);
}

template <class T, class... Base>
nb::class_<T, Base...> bind_view(nb::module_& module, const char* name, const char* doc) {
  static PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void*>(traverse_view)}, {0, nullptr}};
  nb::class_<T, Base...> type(module, name, doc, nb::is_weak_referenceable(), nb::type_slots(slots));
  refuse_construction(type, "graph[node]");
  return type;
}

template <GraphNodeType Type>
auto bind_typed_view(nb::module_& module, const char* name, const char* doc) {
  auto type = bind_view<View<Type>, ExecutableGraphNode>(module, name, doc);
  if constexpr (Type <= GraphNodeType::memset) {
    type.def_prop_ro("is_enabled", &ExecutableGraphNode::is_enabled, "Whether launches run it.")
        .def("enable", &ExecutableGraphNode::enable, "Let later launches run it.")
        .def("disable", &ExecutableGraphNode::disable, "Let later launches skip it. It keeps what it uses.");
  }
  return type;
}

nb::object view_of(const Graph& executable, const GraphNode& node) {
  using enum GraphNodeType;
  const ExecutableGraphNode view = executable[node];
  switch (node.type()) {
    case kernel: return nb::cast(View<kernel>{view});
    case memcpy: return nb::cast(View<memcpy>{view});
    case memset: return nb::cast(View<memset>{view});
    case host: return nb::cast(View<host>{view});
    case event_record: return nb::cast(View<event_record>{view});
    case wait_event: return nb::cast(View<wait_event>{view});
    default: return nb::cast(View<graph>{view});
  }
}

void bind_views(nb::module_& module) {
  using enum GraphNodeType;
  bind_view<ExecutableGraphNode>(
      module, "ExecutableGraphNode",
      "One node of an executable graph. Changes apply to later launches, and leave the definition alone.")
      .def("__repr__", [](nb::pointer_and_handle<ExecutableGraphNode> self) {
        const GraphNode& node = self.p->node();
        return nb::str("<{} of {!r}>")
            .format(self.h.type().attr("__name__"),
                    node.is_valid() ? from_node(node) : nb::cast(GraphNode(node)));
      });
  bind_typed_view<kernel>(module, "ExecutableKernelNode", "A kernel in an executable graph.")
      .def(
          "update",
          [](NodeSelf self, LaunchConfig config, const Kernel& code, ArgumentsLike args) {
            self.update_with(config, code, ArgumentList(code, args.object));
          },
          nb::kw_only(), "config"_a, "kernel"_a, "args"_a, "Replace all its parameters.");
  bind_typed_view<memcpy>(module, "ExecutableMemcpyNode", "A copy in an executable graph.")
      .def(
          "update",
          [](NodeSelf self, OperandLike dst, OperandLike src, IntLike size) {
            self.update(to_operand(dst, nb::none(), "dst"), to_operand(src, nb::none(), "src"),
                        to_size(size, "size"));
          },
          nb::kw_only(), "dst"_a, "src"_a, "size"_a, "Replace all its parameters.");
  bind_typed_view<memset>(module, "ExecutableMemsetNode", "A fill in an executable graph.")
      .def(
          "update",
          [](NodeSelf self, OperandLike dst, nb::handle value, IntLike width, IntLike height, IntLike pitch) {
            self.update(to_operand(dst, nb::none(), "dst"), to_pattern(value, width, height, pitch));
          },
          nb::kw_only(), "dst"_a, "value"_a, "width"_a, "height"_a = 1, "pitch"_a = 0,
          "Replace all its parameters.");
  bind_typed_view<host>(module, "ExecutableHostCallbackNode", "A host callback in an executable graph.")
      .def(
          "update",
          [](NodeSelf self, CallbackLike fn, nb::handle user_data) {
            self.update(to_callback(fn, user_data));
          },
          "fn"_a, nb::kw_only(), "user_data"_a.none() = nb::none(), "Call another function.");
  bind_typed_view<graph>(module, "ExecutableChildGraphNode", "A child graph in an executable graph.")
      .def(
          "update", [](NodeSelf self, const GraphDefinition& child) { self.update(child); }, "child"_a,
          "Take the parameters of a graph of the same shape.");
  const auto use_event = [](NodeSelf self, const Event& event) { self.update(event); };
  bind_typed_view<event_record>(module, "ExecutableEventRecordNode",
                                "An event's record in an executable graph.")
      .def("update", use_event, "event"_a, "Record another event.");
  bind_typed_view<wait_event>(module, "ExecutableEventWaitNode",
                              "A wait for an event in an executable graph.")
      .def("update", use_event, "event"_a, "Wait for another event.");
}

PyObject* launch_graph_quickly(PyObject* self, std::span<PyObject* const> objects) {
  if (objects.size() != 1) return nullptr;
  nb::inst_ptr<Graph>(self)->launch(StreamArgument(objects[0]));
  Py_RETURN_NONE;
}

}  // namespace

void bind_graph_executable(nb::module_& module) {
  bind_views(module);
  auto type = bind_resource<Graph>(
      module, "Graph",
      "An executable graph. It keeps what its nodes use until it is gone and its launches have ended.");
  refuse_construction(type, "GraphDefinition.instantiate() or GraphBuilder.complete()");
  def_quick<launch_graph_quickly>(
      type, "launch",
      "launch($self, stream)\n--\n\nQueue the graph. The cost does not depend on what it keeps.",
      nb::cpp_function([](const Graph& self, StreamLike stream) { self.launch(StreamArgument(stream)); },
                       nb::name("launch"), "self"_a, "stream"_a));
  type.def(
          "upload", [](const Graph& self, StreamLike stream) { self.upload(StreamArgument(stream)); },
          "stream"_a, "Do ahead of time what the first launch would have to.")
      .def(
          "update",
          [](const Graph& self, nb::handle source) {
            if (nb::isinstance<GraphBuilder>(source))
              return self.update(nb::cast<const GraphBuilder&>(source));
            self.update(expect<GraphDefinition>(source, "source", "a GraphBuilder or a GraphDefinition"));
          },
          "source"_a.none(), nb::sig("def update(self, source: GraphBuilder | GraphDefinition) -> None"),
          "Take the parameters of a graph of the same shape.\n\n"
          "What they replace is released once earlier launches have ended. If it fails, nothing changes.")
      .def("__getitem__", view_of, "node"_a,
           "The executable's side of a node of the definition that it was instantiated from.")
      .def_prop_ro("id", &Graph::id,
                   "The number by which NVIDIA's tools know it. Needs a driver for CUDA 13.1.")
      .def_prop_ro("handle", handle_or_zero<Graph>, "The CUgraphExec, or 0 once closed.");
  def_repr(type, [](const Graph& self) { return "handle=" + detail::hex(address_of(self.handle())); });
}

}  // namespace tenure::python
