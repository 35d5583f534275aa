// Binds streams and events.
#include <nanobind/stl/string.h>

#include <string_view>

#include "bindings/base/bytes.hpp"
#include "bindings/base/fields.hpp"
#include "bindings/base/quick.hpp"
#include "bindings/interop/streams.hpp"
#include "bindings/stream/stream.hpp"
#include "stream/stream.hpp"
#include "stream/wrappers.hpp"

namespace tenure::python {
namespace {

inline constexpr auto kEventOptionsName =
    nb::detail::const_name("tenure.EventOptions | dict[str, typing.Any]");
using EventOptionsLike = Raw<kEventOptionsName>;

EventOptions to_event_options(EventOptionsLike value) {
  if (value.is_none()) return {};
  const nb::object options = to_options(value.object, "EventOptions");
  return {.timing_enabled = is_true(options.attr("timing_enabled")),
          .blocking_sync = is_true(options.attr("blocking_sync")),
          .ipc_enabled = is_true(options.attr("ipc_enabled"))};
}

template <class T>
void sync(const T& self) {
  self.sync();
  run_pending_finalizers();
}

nb::object record(const Stream& self, nb::handle event, EventOptionsLike options) {
  if (event.is_none()) return nb::cast(self.record(to_event_options(options)));
  self.record(expect<Event>(event, "event", "an Event or None"));
  return nb::borrow(event);
}

[[gnu::hot, gnu::flatten]] PyObject* record_new(PyObject* self, std::span<PyObject* const> arguments) {
  return arguments.empty() ? to_new_object(nb::inst_ptr<Stream>(self)->record()).release().ptr() : nullptr;
}

Stream create_stream(const Device& device, StreamLike foreign, StreamOptionsLike options) {
  if (foreign.is_none()) return device.create_stream(to_stream_options(options));
  if (!options.is_none())
    throw std::invalid_argument("give create_stream() an object to wrap or options, not both");
  if (nb::isinstance<Stream>(foreign.object))
    return detail::make_alias(nb::cast<const Stream&>(foreign.object));
  if (std::string_view(Py_TYPE(foreign.object.ptr())->tp_name) == "StreamOptions")
    throw nb::type_error("create_stream() takes its options by keyword: create_stream(options=...)");
  CUstream handle = protocol_handle(foreign.object);
  // Torch's default stream stays with its device, whichever is current later.
  if (const Stream* of_torch = handle == nullptr ? lasting_torch_stream(foreign.object) : nullptr)
    return detail::make_null_stream_alias(*of_torch);
  return Stream::from_handle(handle, own(foreign.object));
}

void bind_event(nb::module_& module) {
  auto type = bind_resource<Event>(module, "Event", "A point in a stream's work.");
  refuse_construction(type, "Stream.record() or Device.create_event()");
  type.def_prop_ro("handle", handle_or_zero<Event>, "The CUevent, or 0 once closed.")
      .def_prop_ro("context", &Event::context, "The context that it belongs to.")
      .def_prop_ro("device", device_of<Event>, "The device that it belongs to.")
      .def_prop_ro("is_timing_enabled", &Event::is_timing_enabled,
                   "Whether it can be subtracted from another.")
      .def_prop_ro("is_blocking_sync", &Event::is_blocking_sync, "Whether a thread that waits for it sleeps.")
      .def_prop_ro("is_ipc_enabled", &Event::is_ipc_enabled, "Whether other processes can import it.")
      .def_prop_ro("is_done", &Event::is_done, "Whether the recorded work has ended.")
      .def("sync", sync<Event>, "Wait for the recorded work, and release what was waiting for it.")
      .def("__sub__", &Event::operator-, nb::is_operator(),
           "The milliseconds from the other event to this one.");
  def_equality(type, identity);
  def_repr(type, [](const Event& self) {
    return cat("device=", self.device().device_id(), " id=", detail::hex(identity(self)));
  });
}

}  // namespace

StreamOptions to_stream_options(StreamOptionsLike value) {
  if (value.is_none()) return {};
  const nb::object options = to_options(value.object, "StreamOptions");
  StreamOptions result{.nonblocking = is_true(options.attr("nonblocking")),
                       .batch = is_true(options.attr("batch"))};
  result.priority = to_optional_int(options.attr("priority"), "priority");
  const nb::object name = options.attr("name");
  if (!name.is_none()) result.name = to_bytes(name, "a stream's name");
  return result;
}

void bind_stream(nb::module_& module) {
  bind_event(module);
  auto type = bind_resource<Stream>(module, "Stream", "A queue of work on a device.");
  StreamArgument::stream_type = reinterpret_cast<PyTypeObject*>(type.ptr());
  refuse_construction(type, "Device.create_stream() or Stream.from_handle()");
  type.def_static(
          "from_handle",
          [](AddressLike handle) {
            return Stream::from_handle(reinterpret_cast<CUstream>(to_address(handle, "handle")));
          },
          "handle"_a,
          "Another library's stream, which only has to be valid during each call.\n\n"
          "That costs an event for each operation. ``Device.create_stream(obj)`` does not.")
      .def_prop_ro("handle", handle_or_zero<Stream>, "The CUstream, or 0 once closed.")
      .def(
          "__cuda_stream__", [](const Stream& self) { return nb::make_tuple(0, address_of(self.handle())); },
          nb::sig("def __cuda_stream__(self) -> tuple[int, int]"))
      .def_prop_ro("context", &Stream::context, "The context that it belongs to.")
      .def_prop_ro("device", device_of<Stream>, "The device that it belongs to.")
      .def_prop_ro("is_nonblocking", &Stream::is_nonblocking, "Whether it ignores the legacy default stream.")
      .def_prop_ro("priority", &Stream::priority, "Its priority. A lower number goes first.")
      .def("sync", sync<Stream>, "Wait for its work, and release what was waiting for that.")
      .def(
          "wait",
          [](const Stream& self, nb::handle other) {
            if (nb::isinstance<Event>(other)) return self.wait(nb::cast<const Event&>(other));
            if (!nb::hasattr(other, "__cuda_stream__")) {
              throw std::invalid_argument(
                  cat("a stream can wait for an Event or a stream, not for ", class_name(other)));
            }
            self.wait(StreamArgument(other));
          },
          "event_or_stream"_a.none(),
          nb::sig("def wait(self, event_or_stream: Event | tenure.typing.IsStreamType) -> None"),
          "Make later work wait for an event, or for what is on another stream now.")
      .def(
          "callback", [](const Stream& self, nb::handle fn) { self.callback(to_host_function(fn)); }, "fn"_a,
          nb::sig("def callback(self, fn: typing.Callable[[], object]) -> None"),
          "Call ``fn()`` on a thread of the driver's once earlier work has ended. Later work waits for "
          "it.\n\n"
          "It may drop and close anything, but not call CUDA. What it raises goes to "
          "``sys.unraisablehook``.");
  def_quick<record_new>(type, "record",
                        "record($self, /, event=None, options=None)\n--\n\n"
                        "Mark the work queued so far with ``event``, or with a new one, and return it.",
                        nb::cpp_function(record, nb::name("record"), nb::is_method(),
                                         "event"_a.none() = nb::none(), "options"_a.none() = nb::none()));
  const auto raw_handle = [](const Stream& self) { return detail::peek<detail::StreamImpl>(self).id(); };
  def_equality(type, raw_handle);
  def_repr(type, [=](const Stream& self) { return "handle=" + detail::hex(raw_handle(self)); });

  const nb::handle legacy = nb::cast(Stream::legacy_default()).release();
  const nb::handle per_thread = nb::cast(Stream::per_thread_default()).release();
  module.attr("LEGACY_DEFAULT_STREAM") = legacy;
  module.attr("PER_THREAD_DEFAULT_STREAM") = per_thread;

  extend<Device>()
      .def_prop_ro(
          "default_stream",
          [=](const Device& self) {
            return self.default_stream() == Stream::legacy_default() ? legacy : per_thread;
          },
          nb::sig("def default_stream(self) -> Stream"),
          "The legacy default stream, or the per-thread one where CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM "
          "is not 0.")
      .def("create_stream", create_stream, "obj"_a.none() = nb::none(), "options"_a.none() = nb::none(),
           "A new stream, or a wrapper that keeps ``obj``, another library's stream, alive.")
      .def(
          "create_event",
          [](const Device& self, EventOptionsLike options) {
            return self.create_event(to_event_options(options));
          },
          "options"_a.none() = nb::none(), "An event that has not been recorded yet.");
}

}  // namespace tenure::python
