#pragma once

#include <memory>

#include "bindings/base/convert.hpp"
#include "tenure/memory_resource.hpp"

namespace tenure::python {

// Returns a memory resource that the runtime may keep. A built-in resource is passed as it is, and a subclass
// written in Python gets an adapter that calls it.
std::shared_ptr<MemoryResource> to_memory_resource(nb::handle object);
// Returns the Python object that the user made for the resource, if that object is still alive. Where several
// objects stand for one pool of the driver's, it returns the latest. A null resource becomes None.
nb::object from_memory_resource(const std::shared_ptr<MemoryResource>& resource);
// The __init__ of each built-in resource calls this, so that from_memory_resource() finds `object`.
void remember_memory_resource(nb::handle object, const BuiltinMemoryResource& resource);
// Wraps a new buffer as the subclass of Buffer that its source gives.
nb::object from_allocation(Buffer buffer, const MemoryResource& source);

// Binds the pools of device memory and of pinned memory, as a part of bind_memory_resource().
void bind_memory_pools(nb::module_& module);

// Defines allocate() and deallocate() with an optional stream, for memory that is in no stream's order.
template <class T, class Result = decltype(std::declval<T&>().allocate(0))>
void def_unordered_allocation(nb::class_<T, BuiltinMemoryResource>& type) {
  using namespace nb::literals;
  type.def(
          "allocate",
          [](T& self, IntLike size, StreamLike stream) {
            const std::size_t bytes = to_size(size, "size");
            return stream.is_none() ? Result(self.allocate(bytes))
                                    : Result(self.allocate(bytes, StreamArgument(stream)));
          },
          "size"_a, nb::kw_only(), "stream"_a.none() = nb::none(),
          "A buffer of at least ``size`` bytes, for use at once.")
      .def(
          "deallocate",
          [](T& self, AddressLike address, IntLike size, StreamLike stream) {
            const std::uintptr_t at = to_address(address, "ptr");
            const std::size_t bytes = to_size(size, "size");
            if (!stream.is_none()) return self.deallocate(at, bytes, StreamArgument(stream));
            Buffer::from_handle(at, bytes, std::make_shared<T>(self), Stream::legacy_default()).close();
          },
          "ptr"_a, "size"_a, nb::kw_only(), "stream"_a.none() = nb::none(),
          "Free memory that no Buffer owns, after the work on ``stream`` if one is given.");
}

}  // namespace tenure::python
