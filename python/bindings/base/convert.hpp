// Python values that many functions take.
#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <cstdint>

#include "bindings/base/errors.hpp"
#include "tenure/device.hpp"
#include "tenure/host_function.hpp"
#include "tenure/stream.hpp"

namespace tenure::python {

// An argument that arrives unconverted, so that its own function can say what is wrong with it. `Name` is its
// type in the stubs.
template <const auto& Name>
struct Raw {
  nb::handle object;
  bool is_none() const { return object.is_none(); }
};

inline constexpr auto kIntName = nb::detail::const_name("int");
inline constexpr auto kStreamName = nb::detail::const_name("tenure.typing.IsStreamType");
inline constexpr auto kDeviceName = nb::detail::const_name("Device | int");
inline constexpr auto kAddressName = nb::detail::const_name("typing.SupportsInt");
using IntLike = Raw<kIntName>;
using StreamLike = Raw<kStreamName>;
using DeviceLike = Raw<kDeviceName>;
using AddressLike = Raw<kAddressName>;

// An integer that is not negative. `what` names it in errors.
std::size_t to_size(nb::handle value, const char* what);
inline std::size_t to_size(IntLike value, const char* what) { return to_size(value.object, what); }
// An int, or a handle object of cuda.bindings'. None is null.
std::uintptr_t to_address(nb::handle value, const char* what);
inline std::uintptr_t to_address(AddressLike value, const char* what) {
  return to_address(value.object, what);
}
// A Device or its number. None is the current one.
Device to_device(DeviceLike value);
// The one Python object for a device.
nb::object from_device(const Device& device);
// Calls a Python callable with no arguments. What it raises goes to sys.unraisablehook.
HostFunction to_host_function(nb::handle callable);

// An instance of the options class `name` of `module`, from one or from a dict of its fields.
nb::object to_options(nb::handle value, const char* name, const char* module = "tenure");
bool is_true(nb::handle value);

// The handle that an object gives through __cuda_stream__.
CUstream protocol_handle(nb::handle object);

// A Stream, or any object with __cuda_stream__, for the length of a call.
class StreamArgument {
 public:
  explicit StreamArgument(nb::handle object) {
    stream_ = Py_TYPE(object.ptr()) == stream_type ? nb::inst_ptr<Stream>(object) : convert(object);
  }
  explicit StreamArgument(StreamLike value) : StreamArgument(value.object) {}
  StreamArgument(const StreamArgument&) = delete;
  StreamArgument& operator=(const StreamArgument&) = delete;

  operator const Stream&() const noexcept { return *stream_; }

  static inline PyTypeObject* stream_type = nullptr;

 private:
  const Stream* convert(nb::handle object);
  const Stream* convert_other(nb::handle object);

  Stream converted_;
  const Stream* stream_;
};

}  // namespace tenure::python

template <const auto& TypeName>
struct nanobind::detail::type_caster<tenure::python::Raw<TypeName>> {
  NB_TYPE_CASTER(tenure::python::Raw<TypeName>, TypeName)

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    value.object = source;
    return true;
  }
};
