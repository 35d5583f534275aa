// Binds the descriptors of virtual memory, and the calls that export and import it.
#include "bindings/ipc/virtual_sharing.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <algorithm>

#include "bindings/base/bytes.hpp"
#include "bindings/base/fields.hpp"
#include "bindings/memory/memory_resource.hpp"
#include "tenure/ipc.hpp"

namespace tenure::python {
namespace {

using Descriptor = VirtualMemoryDescriptor;

// Python has a class for each type of handle.
struct FdDescriptor : Descriptor {};
struct FabricDescriptor : Descriptor {
  std::optional<std::string> owner_uuid;
};

template <class Range, class Convert>
nb::tuple tuple_of(const Range& values, Convert convert) {
  nb::list list;
  for (const auto& value : values) list.append(convert(value));
  return nb::tuple(list);
}

nb::tuple sizes_of(const Descriptor& self) {
  return tuple_of(self.sizes(), [](std::size_t size) { return size; });
}

nb::tuple files_of(const FdDescriptor& self) {
  return tuple_of(std::get<Descriptor::Files>(self.handles()), [](IpcAllocationHandle file) { return file; });
}

nb::tuple fabric_handles_of(const FabricDescriptor& self) {
  return tuple_of(std::get<Descriptor::FabricHandles>(self.handles()),
                  [](const FabricHandle& handle) { return nb::bytes(handle.data(), handle.size()); });
}

Descriptor to_descriptor(Descriptor::Handles handles, nb::handle given_sizes, IntLike size) {
  std::vector<std::size_t> sizes;
  for (const nb::handle part : given_sizes) sizes.push_back(to_size(part, "each of sizes"));
  return {std::move(handles), std::move(sizes),
          size.is_none() ? std::nullopt : std::optional(to_size(size, "size"))};
}

IpcAllocationHandle to_file(nb::handle given) {
  if (int descriptor = -1; PyIndex_Check(given.ptr()) != 0 && nb::try_cast(given, descriptor)) {
    // This raises the OSError for a number that is no open file.
    import_from("os", "fstat")(descriptor);
    return IpcAllocationHandle::duplicate(descriptor);
  }
  const auto& file =
      expect<IpcAllocationHandle>(given, "each of fds", "a file descriptor or an IPCAllocationHandle");
  (void)file.handle();
  return file;
}

FdDescriptor from_fds(nb::handle fds, nb::handle sizes, IntLike size) {
  Descriptor::Files files;
  for (const nb::handle given : fds) files.push_back(to_file(given));
  return {to_descriptor(std::move(files), sizes, size)};
}

FabricDescriptor from_handles(nb::handle given, nb::handle sizes, IntLike size,
                              std::optional<std::string> owner) {
  Descriptor::FabricHandles handles;
  for (const nb::handle item : given) {
    if (PyObject_CheckBuffer(item.ptr()) == 0)
      throw_python_error("KindError", cat("a fabric handle must be bytes, got ", class_name(item)));
    const nb::bytes bytes(item);
    if (bytes.size() != sizeof(FabricHandle))
      throw std::invalid_argument(
          cat("a fabric handle has ", sizeof(FabricHandle), " bytes, not ", bytes.size()));
    std::copy_n(bytes.c_str(), bytes.size(), handles.emplace_back().data());
  }
  return {to_descriptor(std::move(handles), sizes, size), std::move(owner)};
}

nb::object export_buffer(const VirtualMemoryBuffer& self) {
  Descriptor descriptor = self.ipc_descriptor();
  if (descriptor.handle_type() == VirtualMemoryHandleType::posix_fd)
    return nb::cast(FdDescriptor{std::move(descriptor)});
  return nb::cast(FabricDescriptor{std::move(descriptor), Device(self.device_id()).uuid()});
}

template <class... Args>
nb::tuple reduce_to(const char* function, Args&&... arguments) {
  return nb::make_tuple(import_from("tenure._pickling", function),
                        nb::make_tuple(std::forward<Args>(arguments)...));
}

void bind_descriptors(nb::module_& module) {
  const nb::sig reduce_signature("def __reduce__(self) -> tuple[typing.Any, ...]");
  nb::class_<Descriptor> base(module, "VirtualMemoryDescriptor",
                              "The chunks of physical memory behind a VirtualMemoryBuffer, by address.");
  base.def_prop_ro("size", &Descriptor::size, "The buffer's size in bytes.")
      .def_prop_ro("sizes", sizes_of, nb::sig("def sizes(self) -> tuple[int, ...]"),
                   "The size of each chunk.")
      .def_prop_ro(
          "handle_type",
          [](const Descriptor& self) { return from_enum(self.handle_type(), "VirtualMemoryHandleType"); },
          nb::sig("def handle_type(self) -> tenure.typing.VirtualMemoryHandleType"),
          "The importing resource must have the same.")
      .def("__repr__", [](nb::pointer_and_handle<Descriptor> self) {
        return nb::str("<{} size={}>").format(self.h.type().attr("__name__"), self.p->size());
      });

  nb::class_<FdDescriptor, Descriptor> files(
      module, "VirtualMemoryFdBufferDescriptor",
      "Shares a VirtualMemoryBuffer through file descriptors, which keep its memory.");
  refuse_construction(files, "a buffer's ipc_descriptor or from_fds()");
  files
      .def_static("from_fds", from_fds, "fds"_a, "sizes"_a, nb::kw_only(), "size"_a.none() = nb::none(),
                  "From what you have sent yourself. A bare file descriptor stays the caller's.")
      .def_prop_ro("handles", files_of, nb::sig("def handles(self) -> tuple[IPCAllocationHandle, ...]"),
                   "One for each chunk.")
      .def_prop_ro(
          "fds",
          [](const FdDescriptor& self) {
            return tuple_of(std::get<Descriptor::Files>(self.handles()),
                            [](const auto& file) { return file.handle(); });
          },
          nb::sig("def fds(self) -> tuple[int, ...]"),
          "The numbers of the handles, which are open while you keep this descriptor.")
      .def(
          "__reduce__",
          [](const FdDescriptor& self) {
            return reduce_to("restore_fd_descriptor", files_of(self), sizes_of(self), self.size());
          },
          reduce_signature);

  nb::class_<FabricDescriptor, Descriptor> fabric(
      module, "VirtualMemoryFabricBufferDescriptor",
      "Shares a VirtualMemoryBuffer through fabric handles, which keep nothing.");
  refuse_construction(fabric, "a buffer's ipc_descriptor or from_handles()");
  const auto identify = [](const FabricDescriptor& self) {
    return nb::make_tuple(fabric_handles_of(self), sizes_of(self), self.size());
  };
  fabric
      .def_static("from_handles", from_handles, "handles"_a, "sizes"_a, nb::kw_only(),
                  "size"_a.none() = nb::none(), "owner_uuid"_a.none() = nb::none(),
                  "From what you have sent yourself.")
      .def_prop_ro("handles", fabric_handles_of, nb::sig("def handles(self) -> tuple[bytes, ...]"),
                   "64 bytes for each chunk.")
      .def_ro("owner_uuid", &FabricDescriptor::owner_uuid,
              "The UUID of the device that has the memory, if it is known.")
      .def(
          "__eq__",
          [identify](const FabricDescriptor& self, const FabricDescriptor& other) {
            return identify(self).equal(identify(other));
          },
          nb::is_operator(), nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__", [identify](const FabricDescriptor& self) { return nb::hash(identify(self)); })
      .def(
          "__reduce__",
          [](const FabricDescriptor& self) {
            return reduce_to("restore_fabric_descriptor", fabric_handles_of(self), sizes_of(self),
                             self.size(), self.owner_uuid);
          },
          reduce_signature);
}

}  // namespace

nb::object import_virtual_buffer(const VirtualMemoryResource& resource, nb::handle descriptor,
                                 StreamLike stream) {
  return nb::cast(VirtualMemoryBuffer::from_ipc_descriptor(
      resource, expect<Descriptor>(descriptor, "ipc_descriptor", "that of a VirtualMemoryBuffer"),
      StreamArgument(stream)));
}

void bind_virtual_sharing(nb::module_& module) {
  bind_descriptors(module);
  extend<VirtualMemoryBuffer>()
      .def_static("_import",
                  [](const VirtualMemoryResource& resource, const Descriptor& descriptor) {
                    return VirtualMemoryBuffer::from_ipc_descriptor(resource, descriptor);
                  })
      .def_prop_ro(
          "ipc_descriptor", export_buffer, nb::sig("def ipc_descriptor(self) -> typing.Any"),
          "A new VirtualMemoryFdBufferDescriptor or VirtualMemoryFabricBufferDescriptor, as the resource's "
          "``handle_type`` says. Imported memory cannot be exported again.")
      .def(
          "__reduce__",
          [](const VirtualMemoryBuffer& self) {
            const nb::object descriptor = export_buffer(self);
            return reduce_to("restore_virtual_buffer", from_memory_resource(self.memory_resource()),
                             descriptor);
          },
          nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"));
}

}  // namespace tenure::python
