#include <bit>
#include <cstring>

#include "bindings/base/imports.hpp"
#include "bindings/code/arguments.hpp"
#include "bindings/graph/graph.hpp"
#include "bindings/interop/owners.hpp"
#include "bindings/memory/buffer.hpp"

namespace tenure::python {
namespace {

nb::object from_conditional(const ConditionalNode& node) {
  const auto type = node.cond_type();
  if (!type) return nb::cast(node);
  if (type == GraphConditionalType::while_) return nb::cast(WhileNode{node});
  if (type == GraphConditionalType::switch_) return nb::cast(SwitchNode{node});
  return node.branches().size() == 1 ? nb::cast(IfNode{node}) : nb::cast(IfElseNode{node});
}

nb::object make_node_object(const GraphNode& node) {
  switch (node.type()) {
    case GraphNodeType::kernel: return nb::cast(node.as<KernelNode>());
    case GraphNodeType::memcpy: return nb::cast(node.as<MemcpyNode>());
    case GraphNodeType::memset: return nb::cast(node.as<MemsetNode>());
    case GraphNodeType::host: return nb::cast(node.as<HostCallbackNode>());
    case GraphNodeType::graph: return nb::cast(node.as<ChildGraphNode>());
    case GraphNodeType::empty: return nb::cast(EmptyNode{node});
    case GraphNodeType::wait_event: return nb::cast(EventWaitNode{node.as<EventNode>()});
    case GraphNodeType::event_record: return nb::cast(EventRecordNode{node.as<EventNode>()});
    case GraphNodeType::mem_alloc: return nb::cast(node.as<AllocNode>());
    case GraphNodeType::mem_free: return nb::cast(node.as<FreeNode>());
    case GraphNodeType::conditional: return from_conditional(node.as<ConditionalNode>());
    default: return nb::cast(GraphNode(node));
  }
}

// An array of one element also converts to an int, but must not be taken for an address.
bool is_address(nb::handle object) {
  return PyLong_Check(object.ptr()) ||
         (nb::hasattr(object, "__int__") && !nb::hasattr(object, "__len__") && !is_dlpack_array(object));
}

bool is_function_pointer(nb::handle object) {
  const nb::object type = find_imported("_ctypes", "CFuncPtr");
  return !type.is_none() && nb::isinstance(object, type);
}

}  // namespace

nb::object from_node(const GraphNode& node) {
  nb::object object = find_node_object(node);
  return object.is_valid() ? object : register_node_object(make_node_object(node));
}

std::vector<GraphNode> to_nodes(nb::handle nodes) {
  std::vector<GraphNode> list;
  for (const nb::handle node : nodes) list.push_back(expect<GraphNode>(node, "a node", "a GraphNode"));
  return list;
}

GraphOperand to_operand(OperandLike value, nb::handle owner, const char* what) {
  const nb::handle object = value.object;
  if (nb::isinstance<Buffer>(object) || !is_address(object)) {
    Operands arrays;
    const Buffer buffer =
        std::strcmp(what, "dst") == 0 ? arrays.destination(object, what) : arrays.source(object, what);
    if (!owner.is_none())
      throw std::invalid_argument(cat(what, "_owner cannot be used when ", what, " is a Buffer or an array"));
    return buffer;
  }
  const CUdeviceptr address = to_address(object, what);
  if (nb::isinstance<Buffer>(owner)) return {address, nb::cast<const Buffer&>(owner)};
  // Nothing is known of the bounds of the owner's memory.
  return owner.is_none() ? GraphOperand(address) : GraphOperand(address, borrow_from(0, 0, owner));
}

MemsetPattern to_pattern(nb::handle value) {
  const FillPattern fill(value);
  MemsetPattern pattern{.element_size = static_cast<unsigned>(fill.bytes().size())};
  std::memcpy(&pattern.value, fill.bytes().data(), fill.bytes().size());
  return pattern;
}

MemsetPattern to_pattern(nb::handle value, IntLike width, IntLike height, IntLike pitch) {
  MemsetPattern pattern = to_pattern(value);
  pattern.width = to_size(width, "width");
  pattern.height = to_size(height, "height");
  pattern.pitch = to_size(pitch, "pitch");
  return pattern;
}

HostFunction to_callback(CallbackLike function, nb::handle user_data) {
  if (!is_function_pointer(function.object)) {
    HostFunction callable = to_host_function(function.object);
    if (!user_data.is_none())
      throw std::invalid_argument("user_data is only for a ctypes function pointer; use functools.partial");
    return callable;
  }
  const nb::tuple parts(import_from("tenure._function_pointer", "unpack")(function.object, user_data));
  return {reinterpret_cast<void (*)(void*)>(to_size(parts[0], "fn")),
          reinterpret_cast<void*>(to_size(parts[1], "user_data")), own(parts)};
}

std::optional<unsigned> to_default_value(IntLike value) {
  return value.is_none() ? std::nullopt : std::optional(to_unsigned(value.object, "default_value"));
}

GraphCompleteOptions to_complete_options(CompleteOptionsLike value) {
  if (!is_true(value.object)) return {};
  const nb::object options = to_options(value.object, "GraphCompleteOptions", "tenure.graph");
  GraphCompleteOptions result{.auto_free_on_launch = is_true(options.attr("auto_free_on_launch")),
                              .device_launch = is_true(options.attr("device_launch")),
                              .use_node_priority = is_true(options.attr("use_node_priority"))};
  const nb::object stream = options.attr("upload_stream");
  if (!stream.is_none()) result.upload_stream = static_cast<const Stream&>(StreamArgument(stream));
  return result;
}

// The dataclass has the struct's fields, in the same order.
GraphDebugPrintOptions to_print_options(PrintOptionsLike value) {
  const nb::object options = to_options(value.object, "GraphDebugPrintOptions", "tenure.graph");
  const nb::list names(options.attr("__dataclass_fields__").attr("keys")());
  std::array<bool, sizeof(GraphDebugPrintOptions)> fields{};
  for (std::size_t index = 0; index < fields.size(); ++index)
    fields[index] = is_true(nb::getattr(options, nb::object(names[index])));
  return std::bit_cast<GraphDebugPrintOptions>(fields);
}

std::string to_file_name(PathLike value) {
  const nb::bytes name(import_from("os", "fsencode")(value.object));
  return {name.c_str(), name.size()};
}

}  // namespace tenure::python
