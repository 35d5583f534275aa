#include "tenure/tensor_map.hpp"

#include <nanobind/stl/string.h>

#include <mutex>

#include "bindings/base/fields.hpp"
#include "bindings/base/imports.hpp"
#include "bindings/code/arguments.hpp"
#include "bindings/interop/export.hpp"

namespace tenure::python {
namespace {

// Threads may share one Python object while replace_address() changes its handle, so each call works with its
// own copy of the handle.
class SharedMap {
 public:
  explicit SharedMap(TensorMapDescriptor map) : map_(std::move(map)) {}
  SharedMap(SharedMap&& other) noexcept : map_(std::move(other.map_)) {}

  TensorMapDescriptor get() const {
    const std::lock_guard lock(lock_);
    return map_;
  }
  void replace_address(const StridedView& view) {
    TensorMapDescriptor next = get();
    next.replace_address(view);
    const std::lock_guard lock(lock_);
    if (!map_.is_closed()) std::swap(map_, next);
  }
  Device device() const { return get().device(); }
  bool is_closed() const { return get().is_closed(); }
  void close(CloseOptions options = {}) const { get().close(options); }

  // This takes no lock, because no other Python thread runs during a traversal.
  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    return nb::inst_ready(self) ? visit_handle(nb::inst_ptr<SharedMap>(self)->map_, visit, arg) : 0;
  }

 private:
  mutable detail::SpinLock lock_;
  TensorMapDescriptor map_;
};

std::vector<unsigned> to_list(nb::handle values, const char* what) {
  std::vector<unsigned> list;
  if (values.is_none()) return list;
  for (const nb::handle value : values) list.push_back(to_unsigned(value, what));
  if (list.empty()) throw std::invalid_argument(cat(what, " must not be empty"));
  return list;
}

SharedMap as_tensor_map(const MemoryView& self, nb::handle box_dim, nb::handle bundle,
                        nb::handle element_strides, nb::handle data_type, nb::handle interleave,
                        nb::handle swizzle, nb::handle l2_promotion, nb::handle oob_fill) {
  const nb::object options = import_from("tenure._tensor_map", "_options")(
      bundle, "box_dim"_a = box_dim, "element_strides"_a = element_strides, "data_type"_a = data_type,
      "interleave"_a = interleave, "swizzle"_a = swizzle, "l2_promotion"_a = l2_promotion,
      "oob_fill"_a = oob_fill);
  TensorMapDescriptorOptions result{
      .box_dim = to_list(options.attr("box_dim"), "box_dim"),
      .element_strides = to_list(options.attr("element_strides"), "element_strides"),
      .interleave = to_enum<TensorMapInterleave>(options.attr("interleave"), "TensorMapInterleave"),
      .swizzle = to_enum<TensorMapSwizzle>(options.attr("swizzle"), "TensorMapSwizzle"),
      .l2_promotion = to_enum<TensorMapL2Promotion>(options.attr("l2_promotion"), "TensorMapL2Promotion"),
      .oob_fill = to_enum<TensorMapOOBFill>(options.attr("oob_fill"), "TensorMapOOBFill")};
  if (const nb::object type = options.attr("data_type"); !type.is_none())
    result.data_type = to_enum<TensorMapDataType>(import_from("tenure._tensor_map", "_data_type")(type),
                                                  "TensorMapDataType");
  return SharedMap(TensorMapDescriptor(self, result));
}

void replace_address(SharedMap& self, nb::handle tensor) {
  if (is_memory_view(tensor) || nb::isinstance<Buffer>(tensor))
    return self.replace_address(to_memory_view(tensor));
  detail::ArrayConsumer unordered;
  const auto view = import_array(tensor, unordered);
  if (!view)
    throw nb::buffer_error(
        cat(class_name(tensor), " has neither DLPack nor __cuda_array_interface__").c_str());
  self.replace_address(*view);
}

}  // namespace

void bind_tensor_map(nb::module_& module) {
  static PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void*>(SharedMap::traverse)}, {0, nullptr}};
  nb::class_<SharedMap> type(
      module, "TensorMapDescriptor",
      "Describes a tensor to the tensor memory accelerator of compute capability 9.0.\n\n"
      "A kernel takes it as a ``const __grid_constant__ CUtensorMap``, and keeps its memory.",
      nb::is_weak_referenceable(), nb::type_slots(slots));
  refuse_construction(type, "StridedMemoryView.as_tensor_map()");
  type.def_prop_ro("device", device_of<SharedMap>, "The device that it is for.")
      .def("replace_address", replace_address, "tensor"_a,
           "Point it to another array that is laid out like the first.\n\n"
           "Earlier launches and graph nodes keep the old memory.")
      .def(
          "close", [](const SharedMap& self, bool wait) { self.close({.wait = wait}); }, nb::kw_only(),
          "wait"_a = false,
          "Let go of its memory once no pending work or graph needs it, and refuse it from now on.")
      .def_prop_ro("is_closed", &SharedMap::is_closed, "Whether close() has been called.")
      .def(
          "__enter__", [](nb::handle self) { return self; }, nb::sig("def __enter__(self) -> typing.Self"))
      .def(
          "__exit__",
          [](const SharedMap& self, nb::handle, nb::handle value, nb::handle) {
            close_on_exit(self.get(), value);
          },
          "exc_type"_a.none(), "exc_val"_a.none(), "exc_tb"_a.none());
  def_repr(type, [](const SharedMap& self) { return cat("device=", self.device().device_id()); });
  accept_as_argument(type, [](nb::handle object, Operands& operands) {
    const TensorMapDescriptor map = nb::inst_ptr<SharedMap>(object)->get();
    operands.hold(map);
    return map.as_argument();
  });

  const auto optional = [](const char* name) { return nb::arg(name).none() = nb::none(); };
  extend<MemoryView>().def(
      "as_tensor_map", as_tensor_map, optional("box_dim"), nb::kw_only(), optional("options"),
      optional("element_strides"), optional("data_type"), optional("interleave"), optional("swizzle"),
      optional("l2_promotion"), optional("oob_fill"),
      "A tiled tensor map of it. Give either ``options``, or the fields of TensorMapDescriptorOptions.");
}

}  // namespace tenure::python
