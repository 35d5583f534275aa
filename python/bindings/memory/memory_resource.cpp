#include "bindings/memory/memory_resource.hpp"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include "bindings/base/quick.hpp"
#include "bindings/lifetime/resource.hpp"
#include "bindings/memory/location.hpp"
#include "bindings/memory/memory_stats.hpp"
#include "memory/allocator.hpp"
#include "tenure/managed_memory.hpp"
#include "tenure/virtual_memory.hpp"

namespace tenure::python {
namespace {

// Lets the runtime call a memory resource that is written in Python. The reference to the Python object is in
// the shared_ptr's deleter, where the collector looks for every Python object that we keep.
class PythonResource final : public MemoryResource {
 public:
  explicit PythonResource(nb::handle object) : object_(object) {}

  Buffer allocate(std::size_t size, const Stream& stream) override {
    return ask<Buffer>("allocate",
                       [&] { return object_.attr("allocate")(size, "stream"_a = Stream(stream)); });
  }
  void deallocate(CUdeviceptr address, std::size_t size, const Stream& stream) override {
    run_cleanup([&] { object_.attr("deallocate")(address, size, "stream"_a = Stream(stream)); });
  }
  bool is_device_accessible() const override { return property<bool>("is_device_accessible"); }
  bool is_host_accessible() const override { return property<bool>("is_host_accessible"); }
  bool is_managed() const override { return property<bool>("is_managed"); }
  int device_id() const override { return property<int>("device_id"); }

 private:
  template <class T, class Get>
  T ask(const char* member, Get get) const {
    T value{};
    const bool ran = with_python([&] {
      const nb::object result = get();
      if (!nb::try_cast(result, value))
        throw ArgumentError(cat(class_name(object_), ".", member, " gave ", class_name(result)));
    });
    if (!ran) throw Error("this memory resource is written in Python, which has exited");
    return value;
  }

  template <class T>
  T property(const char* name) const {
    return ask<T>(name, [&] { return nb::object(object_.attr(name)); });
  }

  nb::handle object_;
};

nb::handle g_known;  // This dict maps a record's address to a weak reference to its Python object.

bool is_builtin(nb::handle object) {
  return nb::isinstance<BuiltinMemoryResource>(object) && nb::inst_ready(object) &&
         !nb::inst_python_derived(object);
}

[[noreturn]] void undefined(nb::handle self, const char* member) {
  throw ArgumentError(cat(class_name(self), " does not define ", member));
}

// The methods of the base class take any object as self, since a subclass need not call the base's __init__.
void bind_base(nb::module_& module) {
  nb::class_<MemoryResource>(
      module, "MemoryResource",
      "A source of buffers. A subclass defines ``allocate``, ending in ``Buffer.from_handle(ptr, size, "
      "mr=self, stream=stream)``, ``deallocate``, and the properties.",
      nb::is_weak_referenceable())
      .def(nb::init<>())
      .def(
          "allocate", [](nb::handle self, IntLike, StreamLike) -> Buffer { undefined(self, "allocate"); },
          "size"_a, nb::kw_only(), "stream"_a,
          "A buffer of ``size`` bytes, for use in the order of ``stream``.")
      .def(
          "deallocate",
          [](nb::handle self, AddressLike, IntLike, StreamLike) { undefined(self, "deallocate"); }, "ptr"_a,
          "size"_a, nb::kw_only(), "stream"_a,
          "Take memory back. It is called once all work that uses the buffer has ended, on any thread.")
      .def_prop_ro(
          "is_device_accessible", [](nb::handle self) -> bool { undefined(self, "is_device_accessible"); },
          "Whether kernels can reach its buffers.")
      .def_prop_ro(
          "is_host_accessible", [](nb::handle self) -> bool { undefined(self, "is_host_accessible"); },
          "Whether the host can reach its buffers.")
      .def_prop_ro(
          "is_managed", [](nb::handle) { return false; }, "Whether its buffers are managed memory.")
      .def_prop_ro(
          "device_id", [](nb::handle self) -> int { undefined(self, "device_id"); },
          "Its device's number, or -1.");
}

void bind_builtin(nb::module_& module) {
  using Builtin = BuiltinMemoryResource;
  auto type = bind_resource<Builtin, MemoryResource>(module, "BuiltinMemoryResource",
                                                     "The base of Tenure's memory resources.");
  type.def(
          "deallocate",
          [](Builtin& self, AddressLike address, IntLike size, StreamLike stream) {
            self.deallocate(to_address(address, "ptr"), to_size(size, "size"), StreamArgument(stream));
          },
          "ptr"_a, "size"_a, nb::kw_only(), "stream"_a,
          "Free memory that no Buffer owns, after the work on ``stream``.")
      .def_prop_ro("is_device_accessible", &Builtin::is_device_accessible,
                   "Whether kernels can reach its buffers.")
      .def_prop_ro("is_host_accessible", &Builtin::is_host_accessible,
                   "Whether the host can reach its buffers.")
      .def_prop_ro("is_managed", &Builtin::is_managed, "Whether its buffers are managed memory.")
      .def_prop_ro("device_id", &Builtin::device_id, "Its device's number, or -1.");
  def_equality(type, [](const Builtin& self) { return identity(self); });
  def_repr(type, [](const Builtin& self) {
    if (self.device_id() >= 0) return cat("device=", self.device_id());
    return std::string(self.is_managed() ? "of no device" : "of the host");
  });
}

template <class T>
void bind_legacy(nb::module_& module, const char* name, const char* doc) {
  auto type = bind_handle<T, BuiltinMemoryResource>(module, name, doc);
  type.def("__init__",
           [](nb::pointer_and_handle<T> self) { remember_memory_resource(self.h, *new (self.p) T); });
  def_unordered_allocation(type);
  type.def(
      "__reduce__",
      [](nb::handle self) {
        return nb::make_tuple(self.type(), nb::tuple(), nb::getattr(self, "__dict__", nb::none()));
      },
      nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"));
}

}  // namespace

std::shared_ptr<MemoryResource> to_memory_resource(nb::handle object) {
  if (is_builtin(object)) {
    const auto& resource = nb::cast<const BuiltinMemoryResource&>(object);
    remember_memory_resource(object, resource);
    return detail::peek<detail::Allocator>(resource).facade();
  }
  if (!nb::isinstance<MemoryResource>(object))
    throw_wrong_type("the memory resource", "a MemoryResource", object);
  watch_collections();
  auto adapter = std::make_shared<PythonResource>(object);
  Decref deleter = take_reference(object);
  deleter.companion = adapter;
  return {adapter.get(), std::move(deleter)};
}

nb::object from_memory_resource(const std::shared_ptr<MemoryResource>& resource) {
  if (!resource || std::get_deleter<Decref>(resource) != nullptr) return object_of(resource);
  const auto* builtin = dynamic_cast<const BuiltinMemoryResource*>(resource.get());
  if (builtin == nullptr) return nb::cast(resource);
  // An object that is alive keeps its record, so the address cannot have been reused.
  const nb::object reference = g_known.attr("get")(identity(*builtin));
  if (nb::object known = reference.is_none() ? reference : reference(); !known.is_none()) return known;
  nb::object fresh = nb::cast(static_cast<const MemoryResource*>(builtin), nb::rv_policy::copy);
  remember_memory_resource(fresh, *builtin);
  return fresh;
}

void remember_memory_resource(nb::handle object, const BuiltinMemoryResource& resource) {
  g_known[nb::int_(identity(resource))] = nb::weakref(object);
}

nb::object from_allocation(Buffer buffer, const MemoryResource& source) {
  if (typeid(source) == typeid(VirtualMemoryResource))
    return nb::cast(VirtualMemoryBuffer(std::move(buffer)));
  return source.is_managed() ? nb::cast(ManagedBuffer(std::move(buffer))) : to_new_object(std::move(buffer));
}

void bind_memory_resource(nb::module_& module) {
  g_known = nb::dict().release();
  bind_base(module);
  bind_builtin(module);
  bind_legacy<LegacyPinnedMemoryResource>(
      module, "LegacyPinnedMemoryResource",
      "Page-locked host memory that is usable at once. A dropped buffer is kept for reuse.");
  bind_legacy<LegacyManagedMemoryResource>(
      module, "LegacyManagedMemoryResource",
      "Managed memory from cuMemAllocManaged. Unlike a managed pool's, it takes advice.");
  bind_handle<LegacyDeviceMemoryResource, BuiltinMemoryResource>(
      module, "LegacyDeviceMemoryResource",
      "Device memory from cuMemAlloc, which a device without memory pools allocates from.")
      .def(
          "__init__",
          [](nb::pointer_and_handle<LegacyDeviceMemoryResource> self, DeviceLike id) {
            remember_memory_resource(self.h, *new (self.p) LegacyDeviceMemoryResource(to_device(id)));
          },
          "device_id"_a);
  bind_memory_pools(module);
  bind_memory_stats(module);

  extend<Device>().def_prop_rw(
      "memory_resource", [](const Device& self) { return from_memory_resource(self.memory_resource()); },
      [](const Device& self, nb::handle resource) { self.set_memory_resource(to_memory_resource(resource)); },
      nb::for_getter(nb::sig("def memory_resource(self) -> MemoryResource")),
      nb::for_setter(nb::sig("def memory_resource(self, mr: MemoryResource, /) -> None")),
      nb::for_getter("What allocate() uses, on every thread: the device's own pool, until it is set."));
}

}  // namespace tenure::python
