// Binds the stream-ordered allocate() methods, with a fast path for the usual call.
#include "bindings/base/interpreter.hpp"
#include "bindings/base/quick.hpp"
#include "bindings/memory/memory_resource.hpp"

namespace tenure::python {
namespace {

using namespace nb::literals;

nb::object allocate(BuiltinMemoryResource& self, IntLike size, StreamLike stream) {
  return to_new_object(self.allocate(to_size(size, "size"), StreamArgument(stream)));
}

nb::object allocate(Device& self, IntLike size, StreamLike stream) {
  const auto resource = self.memory_resource();
  if (const auto* written_in_python = std::get_deleter<Decref>(resource))
    return nb::handle(written_in_python->object).attr("allocate")(size.object, "stream"_a = stream.object);
  return from_allocation(resource->allocate(to_size(size, "size"), StreamArgument(stream)), *resource);
}

template <class T>
PyObject* allocate_quickly(PyObject* self, std::span<PyObject* const> arguments) {
  if (arguments.size() != 2) return nullptr;
  return allocate(*nb::inst_ptr<T>(self), {arguments[0]}, {arguments[1]}).release().ptr();
}

template <class T>
void def_allocate(const char* doc) {
  const auto general = [](T& self, IntLike size, const nb::args& others, nb::handle stream) {
    if (!others.empty() || stream.is(nb::ellipsis())) {
      throw ArgumentError(
          "allocate() needs the stream in whose order the buffer is usable, as a keyword: "
          "allocate(size, stream=stream)");
    }
    return allocate(self, size, {stream});
  };
  def_quick<allocate_quickly<T>>(nb::type<T>(), "allocate", doc,
                                 nb::cpp_function(general, nb::name("allocate"), nb::is_method(), "size"_a,
                                                  "others"_a, "stream"_a.none() = nb::ellipsis()),
                                 "stream");
}

}  // namespace

// This must run after every memory resource is bound, since nanobind overrides only its own kind of method.
void bind_allocation(nb::module_& /*module*/) {
  def_allocate<BuiltinMemoryResource>(
      "allocate($self, /, size, *, stream)\n--\n\n"
      "A buffer of ``size`` bytes, for use in the order of ``stream``.");
  def_allocate<Device>(
      "allocate($self, /, size, *, stream)\n--\n\n"
      "A buffer of ``size`` bytes from memory_resource, in the order of ``stream``.");
}

}  // namespace tenure::python
