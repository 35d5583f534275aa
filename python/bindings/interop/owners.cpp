#include "bindings/interop/owners.hpp"

#include "bindings/base/interpreter.hpp"
#include "memory/buffer_owners.hpp"
#include "tenure/tenure.hpp"

namespace tenure::python {
namespace {

template <class... Resources>
const Handle* handle_as(nb::handle object) {
  const Handle* handle = nullptr;
  const auto find = [&]<class T>() {
    if (nb::isinstance<T>(object) && nb::inst_ready(object)) handle = &nb::cast<const T&>(object);
  };
  (find.template operator()<Resources>(), ...);
  return handle;
}

// Returns null unless the object is one of ours that can be closed.
const Handle* closable_handle(nb::handle object) {
  return handle_as<Buffer, ObjectCode, Kernel, BuiltinMemoryResource, Context, Stream, Event, Graph,
                   GraphBuilder, OpaqueArray, MipmappedArray, TextureObject, SurfaceObject, Program, Linker>(
      object);
}

}  // namespace

Buffer borrow_from(CUdeviceptr address, std::size_t size, nb::handle owner) {
  if (owner.is_none()) return Buffer::from_handle(address, size);
  Buffer buffer = Buffer::from_handle(address, size, own(owner));
  if (const Handle* handle = closable_handle(owner)) detail::keep_owner(buffer, *handle);
  return buffer;
}

detail::ArrayOwner array_owner(nb::handle object, std::size_t bytes) {
  const auto count = [](const void* owner) -> std::size_t {
    return Py_REFCNT(static_cast<PyObject*>(const_cast<void*>(owner)));
  };
  return {.object = own(object), .bytes = bytes, .own_references = 1, .count_references = count};
}

}  // namespace tenure::python
