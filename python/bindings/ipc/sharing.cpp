// Binds what processes use to share memory and events: descriptors, allocation handles and pickles.
#include <nanobind/stl/string.h>

#include <cstring>

#include "bindings/base/bytes.hpp"
#include "bindings/base/fields.hpp"
#include "bindings/base/imports.hpp"
#include "bindings/ipc/virtual_sharing.hpp"
#include "bindings/memory/memory_resource.hpp"
#include "ipc/shared_event.hpp"
#include "tenure/ipc.hpp"

namespace tenure::python {
namespace {

constexpr const char* kReduceSignature = "def __reduce__(self) -> tuple[typing.Any, ...]";

inline constexpr auto kUuidName = nb::detail::const_name("uuid.UUID");
inline constexpr auto kAllocationHandleName = nb::detail::const_name("IPCAllocationHandle | int");
using UuidLike = Raw<kUuidName>;
using AllocationHandleLike = Raw<kAllocationHandleName>;

std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
nb::object uuid_type() { return import_from("uuid", "UUID"); }

Uuid to_uuid(UuidLike value) {
  if (!nb::isinstance(value.object, uuid_type())) throw_wrong_type("uuid", "a uuid.UUID", value.object);
  Uuid uuid;
  std::memcpy(uuid.data(), nb::bytes(value.object.attr("bytes")).data(), uuid.size());
  return uuid;
}

template <class T>
nb::object uuid_of(const T& self) {
  const std::optional<Uuid> uuid = self.is_closed() ? std::nullopt : self.uuid();
  return uuid ? uuid_type()("bytes"_a = nb::bytes(uuid->data(), uuid->size())) : nb::none();
}

// A pool keeps the same Python object, however often it is imported or unpickled.
template <class T>
nb::typed<nb::object, T> to_python(T object) {
  if constexpr (std::is_base_of_v<MemoryPool, T>) {
    return nb::typed<nb::object, T>(from_memory_resource(std::make_shared<T>(std::move(object))));
  } else {
    return nb::typed<nb::object, T>(nb::cast(std::move(object)));
  }
}

template <class T>
void def_pickling() {
  extend<T>()
      .def(
          "__reduce__",
          [](const T& self) {
            return nb::make_tuple(import_from("tenure._pickling", "restore_shared"),
                                  nb::make_tuple(nb::type<T>(), from_bytes(serialize(self))));
          },
          nb::sig(kReduceSignature))
      .def_static("_restore",
                  [](const nb::bytes& bytes) { return to_python(deserialize<T>(view_of(bytes))); });
}

template <class T>
nb::class_<T> bind_descriptor(nb::module_& module, const char* name, const char* doc) {
  nb::class_<T> type(module, name, doc);
  type.def(
          "__init__", [](T* self, const nb::bytes& data) { new (self) T(std::string(view_of(data))); },
          "data"_a, "From ``bytes()`` of another. They are checked at the import.")
      .def("__bytes__", [](const T& self) { return from_bytes(self.bytes()); })
      .def(
          "__reduce__",
          [](const T& self) {
            return nb::make_tuple(nb::type<T>(), nb::make_tuple(from_bytes(self.bytes())));
          },
          nb::sig(kReduceSignature))
      // The bytes give access to the resource, so the repr leaves them out of logs.
      .def("__repr__",
           [name](const T& self) { return cat("<", name, " of ", self.bytes().size(), " bytes>"); });
  def_equality(type, [](const T& self) { return std::hash<std::string>()(self.bytes()); });
  return type;
}

void bind_allocation_handle(nb::module_& module) {
  auto type = bind_resource<IpcAllocationHandle>(module, "IPCAllocationHandle",
                                                 "The file descriptor through which another process maps a "
                                                 "pool, or a chunk of virtual memory. It can be pickled.");
  refuse_construction(type, "a pool's allocation_handle");
  type.def_prop_ro(
          "handle", [](const IpcAllocationHandle& self) { return self.is_closed() ? -1 : self.handle(); },
          "The file descriptor, or -1 once closed.")
      .def("__int__",
           [](const IpcAllocationHandle& self) {
             // This is a ValueError, as it is for the fileno() of a closed file.
             if (self.is_closed()) throw std::invalid_argument("this IPCAllocationHandle has been closed");
             return self.handle();
           })
      .def_prop_ro("uuid", uuid_of<IpcAllocationHandle>, nb::sig("def uuid(self) -> uuid.UUID | None"),
                   "Its pool's UUID, if that is known.");
  def_repr(type, [](const IpcAllocationHandle& self) { return cat("fd=", self.handle()); });
  def_pickling<IpcAllocationHandle>();
}

template <class T, class... Where>
nb::typed<nb::object, T> map_pool(AllocationHandleLike handle, const Where&... where) {
  if (int descriptor = -1; PyLong_Check(handle.object.ptr()) && nb::try_cast(handle.object, descriptor)) {
    return to_python(T::from_allocation_handle(where..., descriptor));
  }
  return to_python(T::from_allocation_handle(
      where..., expect<IpcAllocationHandle>(handle.object, "alloc_handle",
                                            "an IPCAllocationHandle or a file descriptor")));
}

template <class T>
nb::class_<T> def_shared_pool() {
  def_pickling<T>();
  auto type = extend<T>();
  type.def_prop_ro(
          "allocation_handle", [](const T& self) { return self.allocation_handle(); },
          "What another process maps it from.")
      .def(
          "register", [](const T& self, UuidLike uuid) { return to_python(self.register_as(to_uuid(uuid))); },
          "uuid"_a,
          "Return the pool that is registered under ``uuid``, which is this one unless there was another.")
      .def_static(
          "from_registry", [](UuidLike uuid) { return to_python(T::from_registry(to_uuid(uuid))); }, "uuid"_a,
          "The open pool of this process that has that UUID. The registry keeps none alive.");
  return type;
}

void bind_shared_pools() {
  extend<MemoryPool>()
      .def_prop_ro("is_ipc_enabled", &MemoryPool::is_ipc_enabled,
                   "Whether other processes can import its buffers.")
      .def_prop_ro("is_mapped", &MemoryPool::is_mapped,
                   "Whether it is another process's pool, which imports buffers and allocates none.")
      .def_prop_ro("uuid", uuid_of<MemoryPool>, nb::sig("def uuid(self) -> uuid.UUID | None"),
                   "The name of a shared pool, the same in every process.");
  constexpr const char* kMapDoc = "Map another process's pool. A bare file descriptor stays the caller's.";
  def_shared_pool<DeviceMemoryResource>().def_static(
      "from_allocation_handle",
      [](DeviceLike id, AllocationHandleLike handle) {
        return map_pool<DeviceMemoryResource>(handle, to_device(id));
      },
      "device_id"_a, "alloc_handle"_a, kMapDoc);
  def_shared_pool<PinnedMemoryResource>().def_static(
      "from_allocation_handle",
      [](AllocationHandleLike handle) { return map_pool<PinnedMemoryResource>(handle); }, "alloc_handle"_a,
      kMapDoc);
}

}  // namespace

void bind_sharing(nb::module_& module) {
  bind_allocation_handle(module);
  bind_shared_pools();

  bind_descriptor<IpcBufferDescriptor>(module, "IPCBufferDescriptor",
                                       "Names a buffer to other processes, without keeping it alive.")
      .def_prop_ro("size", &IpcBufferDescriptor::size, "The buffer's size in bytes.");
  def_pickling<Buffer>();
  extend<Buffer>()
      .def_prop_ro("ipc_descriptor", &Buffer::ipc_descriptor, "What another process imports it from.")
      .def_prop_ro("is_mapped", &Buffer::is_mapped, "Whether it was imported from another process.")
      .def_static(
          "from_ipc_descriptor",
          [](nb::handle pool, nb::handle descriptor, StreamLike stream) {
            if (nb::isinstance<VirtualMemoryResource>(pool))
              return import_virtual_buffer(nb::cast<const VirtualMemoryResource&>(pool), descriptor, stream);
            return nb::cast(Buffer::from_ipc_descriptor(
                expect<MemoryPool>(
                    pool, "mr", "a DeviceMemoryResource, a PinnedMemoryResource or a VirtualMemoryResource"),
                expect<IpcBufferDescriptor>(descriptor, "ipc_descriptor", "an IPCBufferDescriptor"),
                StreamArgument(stream)));
          },
          "mr"_a.none(), "ipc_descriptor"_a.none(), nb::kw_only(), "stream"_a,
          nb::sig("def from_ipc_descriptor(mr: DeviceMemoryResource | PinnedMemoryResource | "
                  "VirtualMemoryResource, "
                  "ipc_descriptor: IPCBufferDescriptor | VirtualMemoryDescriptor, *, stream: "
                  "tenure.typing.IsStreamType) -> Buffer"),
          "Import a buffer of the pool that ``mr`` maps, or virtual memory. The memory lasts until this "
          "buffer is "
          "released, which is after the work on ``stream``.");

  bind_descriptor<IpcEventDescriptor>(module, "IPCEventDescriptor",
                                      "Names an event to other processes, without keeping it alive.");
  def_pickling<Event>();
  module.def("_is_imported_event", detail::is_imported);
  extend<Event>()
      .def_prop_ro("ipc_descriptor", &Event::ipc_descriptor, "What another process imports it from.")
      .def_static(
          "from_ipc_descriptor",
          [](nb::handle descriptor) {
            return Event::from_ipc_descriptor(
                expect<IpcEventDescriptor>(descriptor, "ipc_descriptor", "an IPCEventDescriptor"));
          },
          "ipc_descriptor"_a.none(),
          nb::sig("def from_ipc_descriptor(ipc_descriptor: IPCEventDescriptor) -> Event"),
          "Import an event. Its exporter keeps it until this one is released.");
}

}  // namespace tenure::python
