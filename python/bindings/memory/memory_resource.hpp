#pragma once

#include <memory>

#include "bindings/base/convert.hpp"
#include "tenure/memory_resource.hpp"

namespace tenure::python {

// For the runtime to keep. One of our own is passed as it is; a subclass written in Python is called back.
std::shared_ptr<MemoryResource> to_memory_resource(nb::handle object);
// The object that the user made, while that is alive; the latest, where several are the driver's one pool.
// None for null.
nb::object from_memory_resource(const std::shared_ptr<MemoryResource>& resource);
// For the __init__ of each of our own, so that the above finds `object`.
void remember_memory_resource(nb::handle object, const BuiltinMemoryResource& resource);
// A new buffer as the class that its source gives: a ManagedBuffer where that is managed.
nb::object from_allocation(Buffer buffer, const MemoryResource& source);

// A part of bind_memory_resource(): the pools of device and of pinned memory.
void bind_memory_pools(nb::module_& module);

// allocate() and deallocate() with an optional stream, for memory that is in no stream's order.
template <class T>
void def_unordered_allocation(nb::class_<T, BuiltinMemoryResource>& type) {
  using namespace nb::literals;
  type.def(
          "allocate",
          [](T& self, IntLike size, StreamLike stream) {
            const std::size_t bytes = to_size(size, "size");
            using Result = decltype(self.allocate(bytes));
            return stream.is_none() ? self.allocate(bytes)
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
