// Declares what the bindings of definitions, nodes, builders and executables share.
#pragma once

#include "bindings/base/fields.hpp"
#include "bindings/base/quick.hpp"
#include "bindings/code/arguments.hpp"
#include "bindings/graph/node_objects.hpp"
#include "tenure/graph_builder.hpp"

namespace tenure::python {

// Python has more classes of node than C++.
struct EmptyNode : GraphNode {};
struct EventRecordNode : EventNode {};
struct EventWaitNode : EventNode {};
struct IfNode : ConditionalNode {};
struct IfElseNode : ConditionalNode {};
struct WhileNode : ConditionalNode {};
struct SwitchNode : ConditionalNode {};

inline constexpr auto kOperandName = nb::detail::const_name("object");
inline constexpr auto kCallbackName = nb::detail::const_name("typing.Callable[..., object]");
inline constexpr auto kArgumentsName = nb::detail::const_name("collections.abc.Iterable[object]");
inline constexpr auto kPathName = nb::detail::const_name("str | os.PathLike[str]");
inline constexpr auto kCompleteOptionsName =
    nb::detail::const_name("tenure.graph.GraphCompleteOptions | dict[str, typing.Any]");
inline constexpr auto kPrintOptionsName =
    nb::detail::const_name("tenure.graph.GraphDebugPrintOptions | dict[str, typing.Any]");
using OperandLike = Raw<kOperandName>;
using CallbackLike = Raw<kCallbackName>;
using ArgumentsLike = Raw<kArgumentsName>;
using PathLike = Raw<kPathName>;
using CompleteOptionsLike = Raw<kCompleteOptionsName>;
using PrintOptionsLike = Raw<kPrintOptionsName>;

// Returns the node's Python object, which is of the class that matches the node's type.
nb::object from_node(const GraphNode& node);
std::vector<GraphNode> to_nodes(nb::handle nodes);
// Converts a Buffer, an array, or an address that `owner` may keep valid. `what` is "dst" or "src".
GraphOperand to_operand(OperandLike value, nb::handle owner, const char* what);
// Returns a pattern in which only the value and the size of an element are set.
MemsetPattern to_pattern(nb::handle value);
MemsetPattern to_pattern(nb::handle value, IntLike width, IntLike height, IntLike pitch);
// Converts a Python callable, or a ctypes function pointer together with its data.
HostFunction to_callback(CallbackLike function, nb::handle user_data);
std::optional<unsigned> to_default_value(IntLike value);
GraphCompleteOptions to_complete_options(CompleteOptionsLike value);
GraphDebugPrintOptions to_print_options(PrintOptionsLike value);
std::string to_file_name(PathLike value);

template <class T>
nb::typed<nb::tuple, T, nb::ellipsis> to_tuple(const std::vector<T>& values) {
  nb::list list;
  for (const T& value : values) list.append(value);
  return nb::tuple(list);
}

// Converts any iterable to a kernel's arguments, and keeps its items alive.
class ArgumentList {
 public:
  ArgumentList(const Kernel& kernel, nb::handle objects)
      : objects_(objects), arguments_(kernel, {PySequence_Fast_ITEMS(objects_.ptr()), objects_.size()}) {}
  operator std::span<const Argument>() const noexcept { return arguments_; }

 private:
  nb::tuple objects_;
  KernelArguments arguments_;
};

}  // namespace tenure::python
