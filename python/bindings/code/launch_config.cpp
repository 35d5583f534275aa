#include "tenure/launch_config.hpp"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <array>

#include "bindings/base/bytes.hpp"
#include "bindings/base/convert.hpp"
#include "bindings/base/imports.hpp"
#include "bindings/base/quick.hpp"
#include "bindings/lifetime/resource.hpp"
#include "stream/priority.hpp"

namespace tenure::python {
namespace {

constexpr std::array kFields{"grid",
                             "cluster",
                             "block",
                             "shmem_size",
                             "is_cooperative",
                             "programmatic_stream_serialization",
                             "cluster_scheduling_policy_preference",
                             "priority"};
// In the order of ClusterSchedulingPolicy.
constexpr std::array kPolicies{"DEFAULT", "SPREAD", "LOAD_BALANCING"};
using Fields = std::array<PyObject*, kFields.size()>;

Fields g_names;  // The names are interned, as the keywords of a call are.

long long to_extent(PyObject* value, const char* field) {
  int overflow = 0;
  const long long extent = PyIndex_Check(value) != 0 ? PyLong_AsLongLongAndOverflow(value, &overflow) : 0;
  if (extent >= 1) [[likely]]
    return extent;
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  throw std::invalid_argument(cat("LaunchConfig.", field,
                                  " must be an int from 1 up, or a tuple of up to 3 such, but has ",
                                  repr_of(value)));
}

Dim3 to_dim3(PyObject* value, const char* field) {
  if (!PyTuple_Check(value)) return to_extent(value, field);
  const Py_ssize_t rank = PyTuple_GET_SIZE(value);
  if (rank < 1 || rank > 3)
    throw std::invalid_argument(cat("LaunchConfig.", field, " must have 1 to 3 extents, not ", rank));
  const auto extent = [&](Py_ssize_t axis) {
    return axis < rank ? to_extent(PyTuple_GET_ITEM(value, axis), field) : 1;
  };
  return {extent(0), extent(1), extent(2)};
}

nb::object from_dim3(Dim3 size) { return nb::make_tuple(size.x, size.y, size.z); }

ClusterSchedulingPolicy to_policy(PyObject* value) {
  for (std::size_t index = 0; index < kPolicies.size() && PyUnicode_Check(value); ++index) {
    if (PyUnicode_CompareWithASCIIString(value, kPolicies[index]) == 0)
      return static_cast<ClusterSchedulingPolicy>(index);
  }
  throw std::invalid_argument(
      cat("cluster_scheduling_policy_preference must be 'DEFAULT', 'SPREAD', 'LOAD_BALANCING' or None, not ",
          repr_of(value)));
}

nb::object from_policy(std::optional<ClusterSchedulingPolicy> policy) {
  if (!policy) return nb::none();
  return nb::str(kPolicies.at(static_cast<std::size_t>(*policy)));
}

int to_priority(nb::handle value) {
  const int priority = to_int(value, "priority");
  return priority != 0 ? detail::require_priority(priority) : 0;
}

void set_field(LaunchConfig& config, std::size_t field, PyObject* value) {
  const bool none = value == Py_None;
  switch (field) {
    case 0: config.grid = to_dim3(value, "grid"); break;
    case 1: config.cluster = none ? std::nullopt : std::optional(to_dim3(value, "cluster")); break;
    case 2: config.block = to_dim3(value, "block"); break;
    case 3: config.shmem_size = none ? 0 : to_size(value, "shmem_size"); break;
    case 4: config.is_cooperative = is_true(value); break;
    case 5: config.programmatic_stream_serialization = is_true(value); break;
    case 6:
      config.cluster_scheduling_policy_preference = none ? std::nullopt : std::optional(to_policy(value));
      break;
    default: config.priority = none ? 0 : to_priority(value);
  }
}

nb::tuple values(const LaunchConfig& config) {
  return nb::make_tuple(from_dim3(config.grid), config.cluster ? from_dim3(*config.cluster) : nb::none(),
                        from_dim3(config.block), config.shmem_size, config.is_cooperative,
                        config.programmatic_stream_serialization,
                        from_policy(config.cluster_scheduling_policy_preference), config.priority);
}

// Null stands for a field that was not given.
LaunchConfig from_fields(const Fields& fields) {
  LaunchConfig config;
  for (std::size_t field = 0; field < fields.size(); ++field) {
    const bool required = field == 0 || field == 2;
    if (fields[field] != nullptr || required)
      set_field(config, field, fields[field] != nullptr ? fields[field] : Py_None);
  }
  return config;
}

std::size_t field_named(PyObject* name) {
  for (std::size_t field = 0; field < g_names.size(); ++field) {
    if (g_names[field] == name) return field;
  }
  for (std::size_t field = 0; field < g_names.size(); ++field) {
    if (PyUnicode_Compare(g_names[field], name) == 0) return field;
  }
  throw ArgumentError(cat("LaunchConfig has no field ", repr_of(name)));
}

// Programs make a LaunchConfig for each launch, so a call of the class bypasses __new__ and __init__.
PyObject* construct(PyObject* type, PyObject* const* arguments, std::size_t count_and_flag,
                    PyObject* keywords) {
  try {
    const auto count = static_cast<std::size_t>(PyVectorcall_NARGS(count_and_flag));
    if (count > kFields.size())
      throw ArgumentError(cat("LaunchConfig takes at most ", kFields.size(), " arguments"));
    Fields fields{};
    std::copy_n(arguments, count, fields.begin());
    for (Py_ssize_t index = 0; keywords != nullptr && index < PyTuple_GET_SIZE(keywords); ++index) {
      const std::size_t field = field_named(PyTuple_GET_ITEM(keywords, index));
      if (field < count) throw ArgumentError(cat("LaunchConfig was given ", kFields[field], " twice"));
      fields[field] = arguments[count + index];
    }
    return to_new_object(from_fields(fields), type).release().ptr();
  } catch (const std::exception&) {
    raise_current_exception();
    return nullptr;
  }
}

// The constructor refuses an empty grid, so a function of the package restores one.
nb::tuple reduce(nb::pointer_and_handle<LaunchConfig> self) {
  if (self.p->grid.x != 0) return nb::make_tuple(self.h.type(), values(*self.p));
  LaunchConfig config = *self.p;
  config.grid.x = 1;
  return nb::make_tuple(import_from("tenure._pickling", "restore_empty_launch_config"), values(config));
}

}  // namespace

void bind_launch_config(nb::module_& module) {
  nb::class_<LaunchConfig> type(
      module, "LaunchConfig",
      "The shape of a launch. With ``cluster``, ``grid`` counts clusters instead of blocks.",
      nb::is_weak_referenceable(), nb::pooled());
  type.def(
      "__init__",
      [](LaunchConfig* self, nb::handle grid, nb::handle cluster, nb::handle block, nb::handle shared,
         nb::handle cooperative, nb::handle programmatic, nb::handle policy, nb::handle priority) {
        new (self)
            LaunchConfig(from_fields({grid.ptr(), cluster.ptr(), block.ptr(), shared.ptr(), cooperative.ptr(),
                                      programmatic.ptr(), policy.ptr(), priority.ptr()}));
      },
      "grid"_a = nb::none(), "cluster"_a = nb::none(), "block"_a = nb::none(), "shmem_size"_a = nb::none(),
      "is_cooperative"_a = false, "programmatic_stream_serialization"_a = false,
      "cluster_scheduling_policy_preference"_a = nb::none(), "priority"_a = nb::none(),
      nb::sig(
          "def __init__(self, grid: int | tuple[int, ...] | None = None, cluster: int | tuple[int, ...] "
          "| None = None, "
          "block: int | tuple[int, ...] | None = None, shmem_size: int | None = None, is_cooperative: "
          "bool = False, "
          "programmatic_stream_serialization: bool = False, "
          "cluster_scheduling_policy_preference: str | None = None, priority: int | None = None) -> None"));

  constexpr std::array kTypes{"tuple[int, int, int]",
                              "tuple[int, int, int] | None",
                              "tuple[int, int, int]",
                              "int",
                              "bool",
                              "bool",
                              "str | None",
                              "int"};
  constexpr std::array kDocs{"The blocks, or the clusters, along each axis.",
                             "The blocks of a cluster along each axis.",
                             "The threads of a block along each axis.",
                             "The bytes of dynamic shared memory for each block.",
                             "Whether the grid's blocks may synchronize with each other.",
                             "Whether the kernel may start before the one before it has ended.",
                             "How a cluster's blocks are placed: 'DEFAULT', 'SPREAD' or 'LOAD_BALANCING'. "
                             "None leaves it to the kernel.",
                             "A lower number goes first, as for streams. Zero stands for the stream's."};
  for (std::size_t field = 0; field < kFields.size(); ++field) {
    g_names[field] = PyUnicode_InternFromString(kFields[field]);
    const std::string signature = cat("def ", kFields[field], "(self) -> ", kTypes[field]);
    type.def_prop_rw(
        kFields[field], [field](const LaunchConfig& self) -> nb::object { return values(self)[field]; },
        [field](LaunchConfig& self, nb::handle value) { set_field(self, field, value.ptr()); },
        nb::for_getter(nb::sig(signature.c_str())), nb::for_getter(kDocs[field]),
        nb::for_setter(nb::arg("value").none()));
  }
  type.def_static(
          "for_elements",
          [](IntLike count, IntLike block) {
            if (nb::isinstance<nb::tuple>(block.object))
              throw std::invalid_argument("for_elements() has one dimension, so block must be an int");
            return LaunchConfig::for_elements(to_size(count, "n"), to_extent(block.object.ptr(), "block"));
          },
          "n"_a, "block"_a = 256,
          "The fewest blocks of ``block`` threads that have a thread for each of ``n`` elements.\n\n"
          "For 0 the grid is empty, and a launch checks its arguments but queues nothing.")
      .def("__reduce__", reduce, nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"))
      .def("_empty_grid", [](LaunchConfig& self) { self.grid.x = 0; })
      .def("__repr__", [](const LaunchConfig& self) {
        std::string text;
        const nb::tuple all = values(self);
        for (std::size_t field = 0; field < kFields.size(); ++field) {
          text += cat(field > 0 ? ", " : "", kFields[field], "=", repr_of(all[field]));
        }
        return cat("LaunchConfig(", text, ")");
      });
  def_equality(type,
               [](const LaunchConfig& self) { return static_cast<std::size_t>(nb::hash(values(self))); });
  reinterpret_cast<PyTypeObject*>(type.ptr())->tp_vectorcall = construct;
}

}  // namespace tenure::python
