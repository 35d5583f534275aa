#include "code/kernel.hpp"

#include <nanobind/stl/string.h>

#include "bindings/base/fields.hpp"
#include "bindings/base/imports.hpp"
#include "tenure/object_code.hpp"

namespace tenure::python {
namespace {

nb::object named_tuple(const char* name) { return import_from("tenure._tuples", name); }

// Python cannot close a kernel's attributes or occupancy, so their handle keeps the kernel during the call.
std::string of_kernel(const Handle& child) {
  return cat("of '", detail::peek<detail::Child<detail::KernelImpl>>(child).parent.name(), "'");
}

void bind_attributes(nb::module_& module) {
  auto type = bind_handle<KernelAttributes>(
      module, "KernelAttributes",
      "What a kernel needs and allows on the current device, or on ``attributes[device]``.");
  refuse_construction(type, "Kernel.attributes");
  type.def(
      "__getitem__", [](const KernelAttributes& self, DeviceLike device) { return self[to_device(device)]; },
      nb::arg("device").none());
#define TENURE_ATTRIBUTE(kind, name, attribute) \
  type.def_prop_ro(#name, &KernelAttributes::name, "The driver's CU_FUNC_ATTRIBUTE_" #attribute ".");
#include "tenure/kernel_attributes.def"
#undef TENURE_ATTRIBUTE
  type.def_prop_ro("device_node_update_supported", &KernelAttributes::device_node_update_supported,
                   "Whether device code can update a graph's node of it. Needs a driver for CUDA 13.3.");
  type.def_prop_rw("max_dynamic_shared_size_bytes", &KernelAttributes::max_dynamic_shared_size_bytes,
                   &KernelAttributes::set_max_dynamic_shared_size_bytes,
                   "The most dynamic shared memory that a launch may ask for. Set it to go past 48 KiB.");
  type.def_prop_rw("preferred_shared_memory_carveout", &KernelAttributes::preferred_shared_memory_carveout,
                   &KernelAttributes::set_preferred_shared_memory_carveout,
                   "The percentage of the L1 cache to use as shared memory, or -1 for the driver's choice.");
  type.def_prop_rw("non_portable_cluster_size_allowed", &KernelAttributes::non_portable_cluster_size_allowed,
                   &KernelAttributes::set_non_portable_cluster_size_allowed,
                   "Whether a launch may ask for clusters of more than 8 blocks. It can be set.");
  def_repr(type, of_kernel);
}

// A wrapper of cuda.bindings that was made from a value stores the function's address within itself. One that
// was made with `_ptr=`, as cuda.core's users do, points straight at the function.
std::uintptr_t function_address(nb::handle wrapper) {
  const std::uintptr_t pointer = to_address(nb::object(wrapper.attr("getPtr")()), "the function");
  const auto size = static_cast<std::uintptr_t>(Py_TYPE(wrapper.ptr())->tp_basicsize);
  return pointer - address_of(wrapper.ptr()) < size ? to_address(wrapper, "the function") : pointer;
}

nb::object max_potential_block_size(const KernelOccupancy& self, nb::handle needed, IntLike size_limit) {
  const int limit = to_int(size_limit.object, "block_size_limit");
  // An object with getPtr() is cuda.bindings' wrapper of a C function. It converts to an int too.
  const auto size =
      !nb::hasattr(needed, "getPtr")
          ? self.max_potential_block_size(to_size(needed, "dynamic_shared_memory_needed"), limit)
          : self.max_potential_block_size_with(
                reinterpret_cast<KernelOccupancy::SharedMemoryForBlock>(function_address(needed)), limit);
  return named_tuple("MaxPotentialBlockSizeOccupancyResult")(size.min_grid_size, size.max_block_size);
}

void bind_occupancy(nb::module_& module) {
  using Occupancy = KernelOccupancy;
  auto type = bind_handle<Occupancy>(module, "KernelOccupancy", "How a kernel fills the current device.");
  refuse_construction(type, "Kernel.occupancy");
  type.def(
          "max_active_blocks_per_multiprocessor",
          [](const Occupancy& self, IntLike block, IntLike shared) {
            return self.max_active_blocks_per_multiprocessor(to_int(block.object, "block_size"),
                                                             to_size(shared, "dynamic_shared_memory_size"));
          },
          "block_size"_a, "dynamic_shared_memory_size"_a,
          "How many such blocks one multiprocessor runs at a time.")
      .def("max_potential_block_size", max_potential_block_size, "dynamic_shared_memory_needed"_a,
           "block_size_limit"_a,
           nb::sig("def max_potential_block_size(self, dynamic_shared_memory_needed: typing.SupportsInt, "
                   "block_size_limit: int) "
                   "-> tenure._tuples.MaxPotentialBlockSizeOccupancyResult"),
           "The block size that fills the device best, and the fewest blocks that do. A limit of 0 is none.")
      .def(
          "available_dynamic_shared_memory_per_block",
          [](const Occupancy& self, IntLike count, IntLike block) {
            return self.available_dynamic_shared_memory_per_block(
                to_int(count.object, "num_blocks_per_multiprocessor"), to_int(block.object, "block_size"));
          },
          "num_blocks_per_multiprocessor"_a, "block_size"_a,
          "The bytes that each of so many blocks can have.")
      .def(
          "max_potential_cluster_size",
          [](const Occupancy& self, const LaunchConfig& config, StreamLike stream) {
            return self.max_potential_cluster_size(config, StreamArgument(stream));
          },
          "config"_a, nb::kw_only(), "stream"_a, "The most blocks that a cluster of this launch can have.")
      .def(
          "max_active_clusters",
          [](const Occupancy& self, const LaunchConfig& config, StreamLike stream) {
            return self.max_active_clusters(config, StreamArgument(stream));
          },
          "config"_a, nb::kw_only(), "stream"_a,
          "How many clusters of this launch the device runs at a time.");
  def_repr(type, of_kernel);
}

}  // namespace

void bind_kernel(nb::module_& module) {
  bind_attributes(module);
  bind_occupancy(module);
  auto type = bind_resource<Kernel>(module, "Kernel",
                                    "A __global__ function, for any device. It keeps its code alive.");
  refuse_construction(type, "ObjectCode.get_kernel() or Kernel.from_handle()");
  type.def_static(
          "from_handle",
          [](AddressLike handle, const ObjectCode* code) {
            auto* kernel = reinterpret_cast<CUkernel>(to_address(handle, "handle"));
            return code != nullptr ? Kernel::from_handle(kernel, *code) : Kernel::from_handle(kernel);
          },
          "handle"_a, "mod"_a.none() = nb::none(),
          "A kernel from its CUkernel. It keeps ``mod`` loaded; without one, you must.")
      .def_prop_ro("handle", handle_or_zero<Kernel>, "The CUkernel, or 0 once closed.")
      .def(
          "with_signature",
          [](const Kernel& self, const std::string& signature) { return self.with_signature(signature); },
          "signature"_a,
          "The same kernel with its parameters' types declared, as in ``\"float*, const __half*, int\"``.\n\n"
          "Its launches refuse an array of another dtype, and a read-only one for a pointer that is not to "
          "``const``.")
      .def_prop_ro("num_arguments", &Kernel::num_arguments, "How many parameters it has.")
      .def_prop_ro(
          "arguments_info",
          [](const Kernel& self) {
            nb::list infos;
            for (const auto [offset, size] : self.arguments_info())
              infos.append(named_tuple("ParamInfo")(offset, size));
            return infos;
          },
          nb::sig("def arguments_info(self) -> list[tenure._tuples.ParamInfo]"),
          "The offset and size of each parameter.")
      .def_prop_ro("attributes", &Kernel::attributes, "What it needs and allows. They keep it alive.")
      .def_prop_ro("occupancy", &Kernel::occupancy, "Ways to ask how it fills a device.");
  def_equality(type,
               [](const Kernel& self) { return address_of(detail::peek<detail::KernelImpl>(self).handle); });
  def_repr(type, [](const Kernel& self) {
    return cat("'", self.name(), "' handle=", detail::hex(address_of(self.handle())));
  });
}

}  // namespace tenure::python
