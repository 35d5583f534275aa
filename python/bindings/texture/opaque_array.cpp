#include "bindings/texture/opaque_array.hpp"

#include <nanobind/stl/string.h>

#include "bindings/base/bytes.hpp"
#include "bindings/base/fields.hpp"
#include "bindings/base/imports.hpp"

namespace tenure::python {
namespace {

using nb::detail::const_name;
inline constexpr auto kArrayOptionsName =
    const_name("tenure.texture.OpaqueArrayOptions | dict[str, typing.Any]");
inline constexpr auto kMipmapOptionsName =
    const_name("tenure.texture.MipmappedArrayOptions | dict[str, typing.Any]");

OpaqueArrayOptions to_layout(nb::handle options) {
  OpaqueArrayOptions layout{.format = to_format(options.attr("format")),
                            .num_channels = to_channels(options.attr("num_channels")),
                            .is_surface_load_store = is_true(options.attr("is_surface_load_store"))};
  for (const nb::handle extent : options.attr("shape")) layout.shape.push_back(to_size(extent, "an extent"));
  return layout;
}

// Converts a Buffer, or an object with the buffer protocol. Such an object stays exported until the copy has
// ended.
Buffer to_memory(nb::handle object, bool writable) {
  if (nb::isinstance<Buffer>(object)) return nb::cast<Buffer>(object);
  const nb::object view = nb::steal(PyMemoryView_FromObject(object.ptr()));
  if (!view.is_valid()) throw nb::python_error();
  const Py_buffer& memory = *PyMemoryView_GET_BUFFER(view.ptr());
  if (writable && memory.readonly != 0) throw nb::buffer_error("the destination is read-only");
  if (PyBuffer_IsContiguous(&memory, 'C') == 0)
    throw std::invalid_argument("the host's memory must be C-contiguous");
  return Buffer::from_handle(address_of(memory.buf), memory.len, own(view));
}

template <class T>
nb::class_<T> bind_array(nb::module_& module, const char* name, const char* doc, const char* source) {
  auto type = bind_resource<T>(module, name, doc);
  refuse_construction(type, source);
  const auto shape = [](const T& self) {
    nb::list extents;
    for (const std::size_t extent : self.shape()) extents.append(extent);
    return nb::tuple(extents);
  };
  type.def_prop_ro("handle", handle_or_zero<T>, "The driver's handle, or 0 once closed.")
      .def_prop_ro("shape", shape, nb::sig("def shape(self) -> tuple[int, ...]"),
                   "The width in elements, then the height and the depth, if any.")
      .def_prop_ro(
          "format", [](const T& self) { return from_format(self.format()); },
          nb::sig("def format(self) -> tenure.typing.ArrayFormatType"), "The type of one channel.")
      .def_prop_ro("num_channels", &T::num_channels, "The channels of one element: 1, 2 or 4.")
      .def_prop_ro("is_surface_load_store", &T::is_surface_load_store, "Whether a surface can be made of it.")
      .def_prop_ro("device", device_of<T>, "The device that it is on.");
  def_equality(type, identity);
  def_repr(type, [shape](const T& self) {
    return cat("shape=", repr_of(shape(self)), " format=", str_of(from_format(self.format())),
               " num_channels=", self.num_channels());
  });
  return type;
}

}  // namespace

nb::object call_texture_helper(const char* name, nb::handle value) {
  return import_from(kTextureModule, name)(value);
}

ArrayFormat to_format(nb::handle value) {
  return to_enum<ArrayFormat>(call_texture_helper("_format", value), "ArrayFormatType");
}
unsigned to_channels(nb::handle value) { return nb::cast<unsigned>(call_texture_helper("_channels", value)); }
nb::object from_format(ArrayFormat format) { return from_enum(format, "ArrayFormatType"); }

void bind_opaque_arrays(nb::module_& module) {
  bind_array<OpaqueArray>(
      module, "OpaqueArray",
      "Memory in the layout of the texture units. Kernels reach it through textures and surfaces.",
      "Device.create_opaque_array()")
      .def_prop_ro("element_bytes", &OpaqueArray::element_bytes,
                   "The size of one element, with all its channels.")
      .def_prop_ro("size_bytes", &OpaqueArray::size_bytes, "The size of all its elements, packed.")
      .def(
          "copy_from",
          [](const OpaqueArray& self, nb::handle source, StreamLike stream) {
            self.copy_from(to_memory(source, false), StreamArgument(stream));
          },
          "src"_a, nb::kw_only(), "stream"_a,
          "Fill it from the first ``size_bytes`` of a Buffer, or of an object with the buffer protocol.")
      .def(
          "copy_to",
          [](const OpaqueArray& self, nb::handle destination, StreamLike stream) {
            self.copy_to(to_memory(destination, true), StreamArgument(stream));
            return destination;
          },
          "dst"_a, nb::kw_only(), "stream"_a,
          "Copy all of it to a Buffer, or to an object with the buffer protocol, and return that.");

  bind_array<MipmappedArray>(module, "MipmappedArray",
                             "An image at several resolutions, each half the one before.",
                             "Device.create_mipmapped_array()")
      .def_prop_ro("num_levels", &MipmappedArray::num_levels, "How many resolutions it has.")
      .def(
          "get_level",
          [](const MipmappedArray& self, IntLike level) { return self.get_level(to_size(level, "level")); },
          "level"_a, "One resolution. It keeps the whole alive, and outlives its close().");

  extend<Device>()
      .def(
          "create_opaque_array",
          [](const Device& self, Raw<kArrayOptionsName> value) {
            return self.create_opaque_array(
                to_layout(to_options(value.object, "OpaqueArrayOptions", kTextureModule)));
          },
          "options"_a, "An array for textures and surfaces. Freeing it waits for the whole device.")
      .def(
          "create_mipmapped_array",
          [](const Device& self, Raw<kMipmapOptionsName> value) {
            const nb::object options = to_options(value.object, "MipmappedArrayOptions", kTextureModule);
            const auto [shape, format, channels, surface] = to_layout(options);
            return self.create_mipmapped_array(
                {shape, format, channels, to_unsigned(options.attr("num_levels"), "num_levels"), surface});
          },
          "options"_a, "An array with several resolutions. Freeing it waits for the whole device.");
}

}  // namespace tenure::python
