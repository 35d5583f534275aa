// Binds GraphBuilder, and the memory resource that allocates inside a capture.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "bindings/base/bytes.hpp"
#include "bindings/graph/graph.hpp"
#include "bindings/memory/memory_resource.hpp"
#include "graph/builder_capture.hpp"
#include "tenure/graph_memory.hpp"

namespace tenure::python {

template <>
int traverse_resource<GraphBuilder>(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (!nb::inst_ready(self)) return 0;
  const GraphBuilder& builder = *nb::inst_ptr<GraphBuilder>(self);
  const int result = visit_handle(builder, visit, arg);
  return result != 0 ? result : visit_handle(detail::BuilderAccess::as_stream(builder), visit, arg);
}

namespace {

using Self = const GraphBuilder&;
using SelfObject = nb::pointer_and_handle<GraphBuilder>;

CaptureMode to_mode(nb::handle mode) {
  if (mode.equal(nb::str("relaxed"))) return CaptureMode::relaxed;
  if (mode.equal(nb::str("global"))) return CaptureMode::global;
  if (mode.equal(nb::str("thread_local"))) return CaptureMode::thread_local_;
  throw std::invalid_argument(
      cat("the mode must be 'global', 'thread_local' or 'relaxed', got ", repr_of(mode)));
}

nb::tuple split_builder(SelfObject self, IntLike count) {
  nb::list branches(to_tuple(self.p->split(to_size(count, "count"))));
  branches[0] = self.h;
  return nb::tuple(branches);
}

nb::object join(const nb::args& objects) {
  std::vector<GraphBuilder> branches;
  for (const nb::handle object : objects)
    branches.push_back(expect<GraphBuilder>(object, "each branch", "a GraphBuilder"));
  const GraphBuilder survivor = GraphBuilder::join(branches);
  return objects[std::find(branches.begin(), branches.end(), survivor) - branches.begin()];
}

void bind_conditionals(nb::class_<GraphBuilder>& type) {
  type.def(
          "create_condition",
          [](Self self, IntLike default_value) {
            return self.create_condition(to_default_value(default_value));
          },
          "default_value"_a.none() = nb::none(),
          "A condition for one conditional. With a default, each launch starts from that value.")
      .def("if_then", &GraphBuilder::if_then, "condition"_a,
           "Add an if, and return the builder of its body, which has not begun building.")
      .def("if_else", &GraphBuilder::if_else, "condition"_a,
           "Add an if with an else, and return the builders of the two bodies.")
      .def("while_loop", &GraphBuilder::while_loop, "condition"_a,
           "Add a loop that runs until the condition is zero, and return the builder of its body.")
      .def(
          "switch",
          [](Self self, const GraphCondition& condition, IntLike count) {
            return to_tuple(self.switch_(condition, to_unsigned(count.object, "count")));
          },
          "condition"_a, "count"_a, "Add a switch, and return the builders of its ``count`` bodies.");
}

template <void (GraphMemoryResourceAttributes::*Reset)() const>
void reset_peak(const GraphMemoryResourceAttributes& self, IntLike value) {
  if (to_size(value, "a peak") != 0) {
    throw nb::attribute_error("a peak can only be set to zero, which resets it");
  }
  (self.*Reset)();
}

void bind_memory(nb::module_& module) {
  using Attributes = GraphMemoryResourceAttributes;
  nb::class_<Attributes> attributes(module, "GraphMemoryResourceAttributes",
                                    "The memory that a device has for all its graphs' allocations.");
  refuse_construction(attributes, "GraphMemoryResource.attributes");
  attributes
      .def_prop_ro("reserved_mem_current", &Attributes::reserved_mem_current,
                   "The bytes that it has from the system.")
      .def_prop_rw("reserved_mem_high", &Attributes::reserved_mem_high,
                   reset_peak<&Attributes::reset_reserved_mem_high>,
                   "The peak of reserved_mem_current. Set it to zero to reset it.")
      .def_prop_ro("used_mem_current", &Attributes::used_mem_current,
                   "The bytes that graphs have been given.")
      .def_prop_rw("used_mem_high", &Attributes::used_mem_high, reset_peak<&Attributes::reset_used_mem_high>,
                   "The peak of used_mem_current. Set it to zero to reset it.")
      .def("__repr__", [](const Attributes& self) {
        return cat("<GraphMemoryResourceAttributes used_mem_current=", self.used_mem_current(),
                   " reserved_mem_current=", self.reserved_mem_current(), ">");
      });

  bind_handle<GraphMemoryResource, BuiltinMemoryResource>(
      module, "GraphMemoryResource",
      "Memory that each launch of a graph allocates. Its buffers come from a GraphBuilder that is "
      "building.\n\n"
      "One that is released during the capture is freed by the graph. One that outlives the capture is freed "
      "once both it and the graph are gone.")
      .def(nb::new_([](DeviceLike id) {
             return nb::typed<nb::object, GraphMemoryResource>(
                 from_memory_resource(std::make_shared<GraphMemoryResource>(to_device(id))));
           }),
           "device_id"_a)
      .def_prop_ro("attributes", &GraphMemoryResource::attributes, "Its statistics.")
      .def("trim", &GraphMemoryResource::trim, "Give the system back what no graph is using.");
}

}  // namespace

void bind_graph_builder(nb::module_& module) {
  auto type = bind_resource<GraphBuilder>(
      module, "GraphBuilder",
      "Makes a graph by capturing a stream, and serves as that stream. The graph keeps what the work "
      "uses.\n\n"
      "Dropping or closing a builder ends its capture, and leaves the stream usable.");
  refuse_construction(type, "Device.create_graph_builder() or Stream.create_graph_builder()");
  type.def_prop_ro("stream", &GraphBuilder::stream, "The stream that it captures.")
      .def(
          "__cuda_stream__", [](Self self) { return nb::make_tuple(0, address_of(self.stream().handle())); },
          nb::sig("def __cuda_stream__(self) -> tuple[int, int]"))
      .def(
          "begin_building",
          [](SelfObject self, nb::handle mode) {
            self.p->begin_building(to_mode(mode));
            return self.h;
          },
          "mode"_a.none() = "relaxed",
          nb::sig("def begin_building(self, mode: str = 'relaxed') -> typing.Self"),
          "Begin the capture, and return the builder.\n\n"
          "``mode`` says which threads may not make the calls that CUDA holds unsafe meanwhile: all for "
          "``'global'``, this one for ``'thread_local'``, none for ``'relaxed'``.")
      .def(
          "end_building",
          [](SelfObject self) {
            self.p->end_building();
            return self.h;
          },
          nb::sig("def end_building(self) -> typing.Self"), "End the capture, and return the builder.")
      .def_prop_ro("is_building", &GraphBuilder::is_building,
                   "Whether it is capturing. Raises if an error has invalidated the capture.")
      .def(
          "complete",
          [](Self self, CompleteOptionsLike options) { return self.complete(to_complete_options(options)); },
          "options"_a.none() = nb::none(), "An executable graph of what it has built.")
      .def_prop_ro(
          "graph_definition", &GraphBuilder::graph_definition,
          "What it has built, to inspect or edit. A conditional's body has one before it begins, too.")
      .def(
          "debug_dot_print",
          [](Self self, PathLike path, PrintOptionsLike options) {
            self.debug_dot_print(to_file_name(path), to_print_options(options));
          },
          "path"_a, "options"_a.none() = nb::none(), "Write what it has built to a file, for Graphviz.")
      .def("split", split_builder, "count"_a,
           nb::sig("def split(self, count: int) -> tuple[GraphBuilder, ...]"),
           "``count`` branches that run independently from here on. The first is this builder.")
      .def_static("join", join, nb::sig("def join(*graph_builders: GraphBuilder) -> GraphBuilder"),
                  "Return the branch that goes on after them all, and close the others.")
      .def_prop_ro("is_join_required", &GraphBuilder::is_join_required,
                   "Whether it is a branch that has to be joined before the building ends.")
      .def(
          "callback",
          [](Self self, CallbackLike fn, nb::handle user_data) { self.callback(to_callback(fn, user_data)); },
          "fn"_a, nb::kw_only(), "user_data"_a.none() = nb::none(),
          "Add a call on the host, as ``GraphDefinition.callback`` does.")
      .def("embed", &GraphBuilder::embed, "child"_a, "Add a copy of the graph that ``child`` has built.");
  bind_conditionals(type);
  def_repr(type, [](Self self) { return "id=" + detail::hex(identity(self)); });

  extend<Stream>().def("create_graph_builder", &Stream::create_graph_builder,
                       "A builder that captures this stream.");
  extend<Device>().def("create_graph_builder", &Device::create_graph_builder,
                       "A builder with a stream of its own.");
  bind_memory(module);
}

}  // namespace tenure::python
