#include "tenure/launch.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "bindings/base/bytes.hpp"
#include "bindings/base/convert.hpp"
#include "bindings/base/quick.hpp"
#include "bindings/code/arguments.hpp"
#include "tenure/error.hpp"

namespace tenure::python {
namespace {

constexpr std::array kLeading{"stream", "config", "kernel"};

template <class T>
const T& expect_quickly(PyObject* object, const char* what, const char* expected) {
  PyTypeObject* const type = type_of<T>();
  if (Py_TYPE(object) == type) [[likely]]
    return *nb::inst_ptr<T>(object);
  if (PyObject_TypeCheck(object, type) == 0 || !nb::inst_ready(object))
    throw_wrong_type(what, expected, object);
  return *nb::inst_ptr<T>(object);
}

[[gnu::always_inline]] inline void launch_from(PyObject* const* leading, std::span<PyObject* const> objects) {
  const StreamArgument stream(leading[0]);
  // The configuration is copied, since another thread may change it once the GIL is released.
  const LaunchConfig config = expect_quickly<LaunchConfig>(leading[1], "config", "a LaunchConfig");
  const auto& kernel = expect_quickly<Kernel>(leading[2], "kernel", "a Kernel");
  const KernelArguments arguments(kernel, objects, stream);
  launch_with(stream, config, kernel, arguments);
}

[[gnu::cold]] void launch_with_keywords(PyObject* const* arguments, std::size_t count, PyObject* keywords) {
  std::array<PyObject*, kLeading.size()> leading{};
  std::copy_n(arguments, std::min(count, leading.size()), leading.begin());
  for (Py_ssize_t index = 0; keywords != nullptr && index < PyTuple_GET_SIZE(keywords); ++index) {
    PyObject* const name = PyTuple_GET_ITEM(keywords, index);
    const auto is_name = [&](const char* known) {
      return PyUnicode_CompareWithASCIIString(name, known) == 0;
    };
    const auto position =
        static_cast<std::size_t>(std::ranges::find_if(kLeading, is_name) - kLeading.begin());
    if (position == leading.size() || position < count) {
      throw ArgumentError(detail::cat("launch() got an unexpected or repeated argument ", repr_of(name)));
    }
    leading[position] = arguments[count + index];
  }
  for (std::size_t position = 0; position < leading.size(); ++position) {
    if (leading[position] == nullptr)
      throw ArgumentError(detail::cat("launch() is missing its argument '", kLeading[position], "'"));
  }
  launch_from(leading.data(), {});
}

// CPython calls this function directly, because nanobind sends *args through its slowest path.
[[gnu::hot]] PyObject* launch(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t given,
                              PyObject* keywords) {
  const auto count = static_cast<std::size_t>(given);
  try {
    if (count >= kLeading.size() && keywords == nullptr) [[likely]] {
      launch_from(arguments, {arguments + kLeading.size(), count - kLeading.size()});
    } else {
      launch_with_keywords(arguments, count, keywords);
    }
  } catch (const std::exception&) {
    raise_current_exception();
    return nullptr;
  }
  Py_RETURN_NONE;
}

PyMethodDef g_methods[] = {
    {"launch", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(launch)),
     METH_FASTCALL | METH_KEYWORDS,
     "launch(stream, config, kernel, *kernel_args)\n--\n\n"
     "Queue a kernel. It and every object among the arguments live until it has ended.\n\n"
     "Numbers are converted by value to what the parameters take. An argument that does not match raises "
     "TypeError,\n"
     "or OverflowError, and nothing is queued."},
    {}};

}  // namespace

void bind_launch(nb::module_& module) {
  accept_as_argument<Buffer>();
  bind_allow_gaps(module);
  if (PyModule_AddFunctions(module.ptr(), g_methods) != 0) throw nb::python_error();
}

}  // namespace tenure::python
