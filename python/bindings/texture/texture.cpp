// Binds textures, surfaces, and the descriptors of the memory that they read.
#include "tenure/texture.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "bindings/base/bytes.hpp"
#include "bindings/base/fields.hpp"
#include "bindings/code/arguments.hpp"
#include "bindings/texture/opaque_array.hpp"
#include "texture/creation_arguments.hpp"

namespace tenure::python {
namespace {

using nb::detail::const_name;
inline constexpr auto kTextureOptionsName =
    const_name("tenure.texture.TextureObjectOptions | dict[str, typing.Any]");
inline constexpr auto kDescriptorName = const_name("ResourceDescriptor");
inline constexpr auto kArrayName = const_name("OpaqueArray");
inline constexpr auto kMipmapName = const_name("MipmappedArray");
inline constexpr auto kBufferName = const_name("Buffer");

// A ResourceDescriptor that also keeps the Python object it was made from, so that `source` returns that
// object.
struct Descriptor : ResourceDescriptor {
  nb::object object;
};

int traverse_descriptor(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (!nb::inst_ready(self)) return 0;
  const Descriptor& descriptor = *nb::inst_ptr<Descriptor>(self);
  Py_VISIT(descriptor.object.ptr());
  return visit_handle(descriptor.source(), visit, arg);
}

void def_descriptor_sources(nb::class_<Descriptor>& type) {
  type.def_static(
          "from_opaque_array",
          [](Raw<kArrayName> array) {
            const auto& source = expect<OpaqueArray>(array.object, "array", "an OpaqueArray");
            return Descriptor{ResourceDescriptor::from_opaque_array(source), nb::borrow(array.object)};
          },
          "array"_a, "For a texture or a surface of an array.")
      .def_static(
          "from_mipmapped_array",
          [](Raw<kMipmapName> array) {
            const auto& source = expect<MipmappedArray>(array.object, "mipmapped_array", "a MipmappedArray");
            return Descriptor{ResourceDescriptor::from_mipmapped_array(source), nb::borrow(array.object)};
          },
          "mipmapped_array"_a, "For a texture of all the levels of an array.")
      .def_static(
          "from_linear",
          [](Raw<kBufferName> buffer, nb::handle format, IntLike channels, IntLike size) {
            const auto& source = expect<Buffer>(buffer.object, "buffer", "a Buffer");
            const auto bytes = size.is_none() ? std::nullopt : std::optional(to_size(size, "size_bytes"));
            return Descriptor{ResourceDescriptor::from_linear(source, to_format(format),
                                                              to_channels(channels.object), bytes),
                              nb::borrow(buffer.object)};
          },
          "buffer"_a, nb::kw_only(), "format"_a.none(), "num_channels"_a.none(),
          "size_bytes"_a.none() = nb::none(),
          "For a texture that is fetched by index: the first ``size_bytes`` of the buffer, or all of it.")
      .def_static(
          "from_pitch2d",
          [](Raw<kBufferName> buffer, nb::handle format, IntLike channels, IntLike width, IntLike height,
             IntLike pitch) {
            const auto& source = expect<Buffer>(buffer.object, "buffer", "a Buffer");
            return Descriptor{
                ResourceDescriptor::from_pitch2d(source, to_format(format), to_channels(channels.object),
                                                 to_size(width, "width"), to_size(height, "height"),
                                                 to_size(pitch, "pitch_bytes")),
                nb::borrow(buffer.object)};
          },
          "buffer"_a, nb::kw_only(), "format"_a.none(), "num_channels"_a.none(), "width"_a, "height"_a,
          "pitch_bytes"_a,
          "For a texture of ``height`` rows of ``width`` elements, which begin ``pitch_bytes`` apart.");
}

void bind_descriptor(nb::module_& module) {
  static PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void*>(traverse_descriptor)}, {0, nullptr}};
  nb::class_<Descriptor> type(module, "ResourceDescriptor",
                              "Says which memory a texture or a surface reads, and how that is laid out.",
                              nb::is_weak_referenceable(), nb::type_slots(slots));
  refuse_construction(type, "its from_... methods");
  def_descriptor_sources(type);
  const auto kind = [](const Descriptor& self) {
    return std::array{"array", "mipmapped_array", "linear", "pitch2d"}[static_cast<int>(self.kind())];
  };
  type.def_prop_ro("kind", kind, "'array', 'mipmapped_array', 'linear' or 'pitch2d'.")
      .def_ro("source", &Descriptor::object,
              nb::sig("def source(self) -> OpaqueArray | MipmappedArray | Buffer"), "What it was made from.")
      .def_prop_ro(
          "format",
          [](const Descriptor& self) { return self.format() ? from_format(*self.format()) : nb::none(); },
          nb::sig("def format(self) -> tenure.typing.ArrayFormatType | None"),
          "The type of one channel, for a buffer.")
      .def_prop_ro("num_channels", &Descriptor::num_channels, "The channels of one element, for a buffer.")
      .def_prop_ro("size_bytes", &Descriptor::size_bytes, "The bytes that a linear one covers.")
      .def_prop_ro("width", &Descriptor::width, "The elements in a row of a pitch2d one.")
      .def_prop_ro("height", &Descriptor::height, "The rows of a pitch2d one.")
      .def_prop_ro("pitch_bytes", &Descriptor::pitch_bytes, "The distance between the rows of a pitch2d one.")
      .def("__repr__", [kind](const Descriptor& self) {
        return cat("<ResourceDescriptor ", kind(self), " of ", repr_of(self.object), ">");
      });
}

TextureObjectOptions to_sampling(nb::handle options) {
  const auto flag = [&](const char* name) { return is_true(options.attr(name)); };
  const auto number = [](nb::handle value) {
    return static_cast<float>(static_cast<double>(nb::float_(value)));
  };
  TextureObjectOptions result{
      .filter_mode = to_enum<FilterMode>(options.attr("filter_mode"), "FilterModeType"),
      .read_mode = to_enum<ReadMode>(options.attr("read_mode"), "ReadModeType"),
      .normalized_coords = flag("normalized_coords"),
      .srgb = flag("srgb"),
      .disable_trilinear_optimization = flag("disable_trilinear_optimization"),
      .seamless_cubemap = flag("seamless_cubemap"),
      .max_anisotropy = to_unsigned(options.attr("max_anisotropy"), "max_anisotropy"),
      .mipmap_filter_mode = to_enum<FilterMode>(options.attr("mipmap_filter_mode"), "FilterModeType"),
      .mipmap_level_bias = number(options.attr("mipmap_level_bias")),
      .min_mipmap_level_clamp = number(options.attr("min_mipmap_level_clamp")),
      .max_mipmap_level_clamp = number(options.attr("max_mipmap_level_clamp"))};
  const nb::object modes = call_texture_helper("_address_modes", options.attr("address_mode"));
  for (std::size_t axis = 0; axis < result.address_mode.size(); ++axis)
    result.address_mode[axis] = to_enum<AddressMode>(modes[axis], "AddressModeType");
  const nb::object color = call_texture_helper("_border_color", options.attr("border_color"));
  for (std::size_t index = 0; index < result.border_color.size(); ++index)
    result.border_color[index] = number(color[index]);
  return result;
}

template <class T>
T store_arguments(T object, nb::handle resource, nb::handle options) {
  detail::set_creation_arguments(object, own(nb::make_tuple(resource, options)));
  return object;
}

template <class T, int index>
nb::object stored_argument(const T& self) {
  return self.is_closed() ? nb::none() : object_of(detail::creation_arguments(self))[index];
}

template <class T>
nb::class_<T> bind_bindless(nb::module_& module, const char* name, const char* doc, const char* source) {
  auto type = bind_resource<T>(module, name, doc);
  refuse_construction(type, source);
  type.def_prop_ro(
          "handle", [](const T& self) { return self.is_closed() ? 0 : self.handle(); },
          "The driver's handle, or 0 once closed. A kernel that is given only this keeps nothing alive.")
      .def_prop_ro("resource", stored_argument<T, 0>,
                   nb::sig("def resource(self) -> ResourceDescriptor | None"),
                   "What it was made from, or None once closed.")
      .def_prop_ro("device", device_of<T>, "The device that it belongs to.")
      .def(
          "record_use", [](const T& self, StreamLike stream) { self.record_use(StreamArgument(stream)); },
          "stream"_a, "Keep it for the work on ``stream`` that was given only its handle.");
  def_equality(type, identity);
  def_repr(type, [](const T& self) { return "handle=" + detail::hex(self.handle()); });
  accept_as_argument<T>();
  return type;
}

}  // namespace

void bind_texture(nb::module_& module) {
  bind_opaque_arrays(module);
  bind_descriptor(module);
  bind_bindless<TextureObject>(module, "TextureObject",
                               "Lets kernels sample memory. Given to one, it lives until that has ended.",
                               "Device.create_texture_object()")
      .def_prop_ro("options", stored_argument<TextureObject, 1>,
                   nb::sig("def options(self) -> tenure.texture.TextureObjectOptions | None"),
                   "How it samples, or None once closed.");
  bind_bindless<SurfaceObject>(
      module, "SurfaceObject",
      "Lets kernels read and write an array. Given to one, it lives until that has ended.",
      "Device.create_surface_object()");
  extend<Device>()
      .def(
          "create_texture_object",
          [](const Device& self, Raw<kDescriptorName> resource, Raw<kTextureOptionsName> value) {
            const auto& source = expect<Descriptor>(resource.object, "resource", "a ResourceDescriptor");
            const nb::object options = to_options(value.object, "TextureObjectOptions", kTextureModule);
            return store_arguments(self.create_texture_object(source, to_sampling(options)), resource.object,
                                   options);
          },
          nb::kw_only(), "resource"_a, "options"_a.none() = nb::none(),
          "A texture, which keeps its memory alive.")
      .def(
          "create_surface_object",
          [](const Device& self, Raw<kDescriptorName> resource) {
            const auto& source = expect<Descriptor>(resource.object, "resource", "a ResourceDescriptor");
            return store_arguments(self.create_surface_object(source), resource.object, nb::none());
          },
          nb::kw_only(), "resource"_a, "A surface of an array that has ``is_surface_load_store``.");
}

}  // namespace tenure::python
