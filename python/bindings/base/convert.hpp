// Conversions of the Python values that many functions take.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include <cstddef>
#include <cstdint>

#include "bindings/base/errors.hpp"
#include "tenure/device.hpp"
#include "tenure/host_function.hpp"
#include "tenure/stream.hpp"

namespace tenure::python {

// An argument that nanobind passes on unconverted, so that the bound function can raise a precise error.
// `Name` is the argument's type in the stubs.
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

int to_int(nb::handle value, const char* what);
std::optional<int> to_optional_int(nb::handle value, const char* what);
// Converts an integer that must not be negative. `what` names the value in errors.
std::size_t to_size(nb::handle value, const char* what);
inline std::size_t to_size(IntLike value, const char* what) { return to_size(value.object, what); }
// Converts an int or a handle object of cuda.bindings. None becomes zero.
std::uintptr_t to_address(nb::handle value, const char* what);
inline std::uintptr_t to_address(AddressLike value, const char* what) {
  return to_address(value.object, what);
}
// Converts a Device or a device's number. None stands for the current device.
Device to_device(DeviceLike value);
// Returns the device's Python object, which is the same object on every call.
nb::object from_device(const Device& device);
// Wraps a Python callable that takes no arguments. Its exceptions go to sys.unraisablehook.
HostFunction to_host_function(nb::handle callable);

// Returns an instance of the options class `module.name`. `value` may be such an instance, a dict of its
// fields, or None for the defaults.
nb::object to_options(nb::handle value, const char* name, const char* module = "tenure");
bool is_true(nb::handle value);

// Returns the stream handle that the object gives through __cuda_stream__.
CUstream protocol_handle(nb::handle object);

// Borrows a Stream, or wraps any object with __cuda_stream__, for the length of one call.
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
