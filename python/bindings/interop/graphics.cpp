#include "tenure/graphics.hpp"

#include <limits>
#include <map>

#include "bindings/base/bytes.hpp"
#include "bindings/base/convert.hpp"
#include "bindings/lifetime/resource.hpp"
#include "lifetime/embedding.hpp"

namespace tenure::python {
namespace {

struct ScopedGraphicsResource : GraphicsResource {
  Stream entry_stream;  // What a `with` block maps it on. Empty if the block is to give the resource itself.
};

inline constexpr auto kFlagsName = nb::detail::const_name("str | collections.abc.Iterable[str]");
using GraphicsFlagsLike = Raw<kFlagsName>;

void add_flag(GraphicsFlags& flags, nb::handle name) {
  static const std::map<std::string, bool GraphicsFlags::*> kFields{
      {"none", nullptr},
      {"read_only", &GraphicsFlags::read_only},
      {"write_discard", &GraphicsFlags::write_discard},
      {"surface_load_store", &GraphicsFlags::surface_load_store},
      {"texture_gather", &GraphicsFlags::texture_gather}};
  const auto field = nb::isinstance<nb::str>(name) ? kFields.find(to_bytes(name, "a flag")) : kFields.end();
  if (field == kFields.end()) {
    throw std::invalid_argument(cat("Unknown register flag ", repr_of(name),
                                    "; give 'none', 'read_only', 'write_discard', 'surface_load_store' or "
                                    "'texture_gather'"));
  }
  if (field->second != nullptr) flags.*field->second = true;
}

GraphicsFlags to_graphics_flags(GraphicsFlagsLike value) {
  GraphicsFlags flags;
  if (value.is_none()) return flags;
  if (nb::isinstance<nb::str>(value.object)) {
    add_flag(flags, value.object);
  } else if (nb::isinstance<nb::iterable>(value.object)) {
    for (const nb::handle name : value.object) add_flag(flags, name);
  } else {
    throw_wrong_type("flags", "a str or a sequence of them", value.object);
  }
  return flags;
}

unsigned to_gl_number(IntLike value, const char* what) {
  const std::size_t number = to_size(value, what);
  if (number > std::numeric_limits<unsigned>::max())
    throw_out_of_range(cat(what, " must fit in 32 bits, as OpenGL's numbers do, got ", number));
  return static_cast<unsigned>(number);
}

// Unmapping comes back to the stream, so another library's is wrapped together with its object.
Stream to_lasting_stream(StreamLike stream) {
  const StreamArgument checked(stream);
  if (nb::isinstance<Stream>(stream.object)) return checked;
  return Stream::from_handle(protocol_handle(stream.object), own(stream.object));
}

void close_graphics_resource(const ScopedGraphicsResource& self, StreamLike stream, bool wait) {
  if (stream.is_none() || !self.is_mapped()) return self.close({.wait = wait});
  self.close(to_lasting_stream(stream), {.wait = wait});
}

int traverse_graphics_resource(PyObject* self, visitproc visit, void* arg) {
  const int result = traverse_resource<ScopedGraphicsResource>(self, visit, arg);
  if (result != 0 || !nb::inst_ready(self)) return result;
  return visit_handle(nb::inst_ptr<ScopedGraphicsResource>(self)->entry_stream, visit, arg);
}

}  // namespace

void bind_graphics(nb::module_& module) {
  using Self = ScopedGraphicsResource;
  static PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void*>(traverse_graphics_resource)},
                                {0, nullptr}};
  nb::class_<Self> type(module, "GraphicsResource",
                        "A buffer or an image of OpenGL's that is registered with CUDA.\n\n"
                        "To register, map and unmap it, its OpenGL context must be current.",
                        nb::is_weak_referenceable(), nb::type_slots(slots));
  refuse_construction(type, "GraphicsResource.from_gl_buffer() or GraphicsResource.from_gl_image()");
  const auto raw_handle = [](const Self& self) { return self.is_closed() ? 0 : address_of(self.handle()); };
  type.def_static(
          "from_gl_buffer",
          [](IntLike buffer, GraphicsFlagsLike flags, StreamLike stream) {
            Stream entry = stream.is_none() ? Stream() : to_lasting_stream(stream);
            return Self{
                GraphicsResource::from_gl_buffer(to_gl_number(buffer, "gl_buffer"), to_graphics_flags(flags)),
                std::move(entry)};
          },
          "gl_buffer"_a, nb::kw_only(), "flags"_a.none() = nb::none(), "stream"_a.none() = nb::none(),
          "Register an OpenGL buffer.\n\n"
          "With a ``stream``, a ``with`` block maps it there and gives the Buffer.")
      .def_static(
          "from_gl_image",
          [](IntLike image, IntLike target, GraphicsFlagsLike flags) {
            return Self{
                GraphicsResource::from_gl_image(to_gl_number(image, "image"), to_gl_number(target, "target"),
                                                to_graphics_flags(flags)),
                {}};
          },
          "image"_a, "target"_a, nb::kw_only(), "flags"_a.none() = nb::none(),
          "Register an OpenGL texture or renderbuffer, with a target such as GL_TEXTURE_2D.")
      .def(
          "map", [](const Self& self, StreamLike stream) { return self.map(to_lasting_stream(stream)); },
          nb::kw_only(), "stream"_a,
          "Take the buffer over from OpenGL, for the work on ``stream`` from now on.\n\n"
          "The result keeps this resource, and closing it unmaps.")
      .def(
          "unmap",
          [](const Self& self, StreamLike stream) {
            stream.is_none() ? self.unmap() : self.unmap(to_lasting_stream(stream));
          },
          nb::kw_only(), "stream"_a.none() = nb::none(),
          "Close the mapped buffer and its slices, and hand the memory back to OpenGL.\n\n"
          "OpenGL's later commands follow all work that was given the buffer. The wait is queued on\n"
          "``stream``, or else on the one that it was mapped on.")
      .def("close", close_graphics_resource, "stream"_a.none() = nb::none(), nb::kw_only(), "wait"_a = false,
           "Unmap it, on ``stream`` if one is given, and unregister it once its work has ended.\n\n"
           "Raises what fails during the call. With ``wait=True`` it first waits for pending work.")
      .def(
          "__enter__",
          [](nb::pointer_and_handle<Self> self) {
            const Stream& stream = self.p->entry_stream;
            return identity(stream) == 0 ? nb::borrow(self.h) : nb::cast(self.p->map(stream));
          },
          nb::sig("def __enter__(self) -> typing.Any"))
      .def(
          "__exit__",
          [](const Self& self, nb::handle, nb::handle value, nb::handle) { close_on_exit(self, value); },
          "exc_type"_a.none(), "exc_val"_a.none(), "exc_tb"_a.none())
      .def_prop_ro(
          "is_closed", [](const Self& self) { return self.is_closed(); }, "Whether close() has been called.")
      .def_prop_ro(
          "is_mapped", [](const Self& self) { return self.is_mapped(); },
          "Whether map() has given it to CUDA.")
      .def_prop_ro("handle", raw_handle, "The CUgraphicsResource, or 0 once closed.")
      .def_prop_ro("resource_handle", raw_handle, "Another name for ``handle``.");
  def_repr(type, [](const Self& self) {
    return cat("handle=", detail::hex(address_of(self.handle())), self.is_mapped() ? " mapped" : "");
  });
}

}  // namespace tenure::python
