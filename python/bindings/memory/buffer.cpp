#include "bindings/memory/buffer.hpp"

#include <nanobind/stl/string.h>

#include "bindings/base/bytes.hpp"
#include "bindings/base/imports.hpp"
#include "bindings/interop/export.hpp"
#include "bindings/interop/operands.hpp"
#include "bindings/interop/owners.hpp"
#include "bindings/lifetime/resource.hpp"
#include "bindings/memory/bulk_transfers.hpp"
#include "bindings/memory/memory_resource.hpp"
#include "lifetime/embedding.hpp"
#include "memory/buffer.hpp"
#include "memory/buffer_owners.hpp"

namespace tenure::python {
namespace {

// `stream` is the conversion of `given`. Only another library's object can be what keeps a stream valid.
void keep_for_deallocate(const Buffer& buffer, StreamLike given, const Stream& stream) {
  if (!nb::isinstance<Stream>(given.object))
    detail::keep_stream_for_deallocate(buffer, stream, [&] { return own(given.object); });
}

Buffer from_handle(AddressLike pointer, IntLike length, nb::handle resource, nb::handle owner,
                   StreamLike stream) {
  const CUdeviceptr address = to_address(pointer, "ptr");
  const std::size_t size = to_size(length, "size");
  if (resource.is_none()) {
    if (!stream.is_none())
      throw std::invalid_argument("a stream orders the call of mr.deallocate(), so it needs an mr");
    return borrow_from(address, size, owner);
  }
  if (!owner.is_none()) throw std::invalid_argument("give a buffer an owner or a memory resource, not both");
  if (stream.is_none())
    return Buffer::from_handle(address, size, to_memory_resource(resource), Stream::default_stream());
  const StreamArgument target(stream);
  Buffer buffer = Buffer::from_handle(address, size, to_memory_resource(resource), target);
  keep_for_deallocate(buffer, stream, target);
  return buffer;
}

// Converting the stream is a part of close(), so a CUDAError closes the buffer, as it does in
// Buffer::close(). A wrong argument leaves the buffer open.
StreamArgument convert_for_close(const Buffer& buffer, StreamLike stream) {
  try {
    return StreamArgument(stream);
  } catch (const CudaError&) {
    detail::close_quietly(buffer);
    throw;
  } catch (const nb::python_error& error) {
    if (error.matches(import_from("tenure", "CUDAError"))) detail::close_quietly(buffer);
    throw;
  }
}

void close_buffer(const Buffer& self, StreamLike stream, bool wait) {
  if (stream.is_none() || self.is_closed()) return self.close({.wait = wait});
  const StreamArgument target = convert_for_close(self, stream);
  keep_for_deallocate(self, stream, target);
  self.close(target, {.wait = wait});
}

Buffer slice(const Buffer& self, const nb::slice& range) {
  const auto [start, stop, step, length] = range.compute(self.size());
  if (step != 1) throw std::invalid_argument(cat("a slice of a buffer must have a step of 1, not ", step));
  return self.slice(start, length);
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  const int result = traverse_resource<Buffer>(self, visit, arg);
  return result != 0 ? result : visit_interface_export(self, visit, arg);
}

}  // namespace

nb::type_slots buffer_slots() {
  static PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void*>(traverse)},
                                {Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
                                {0, nullptr}};
  return nb::type_slots(slots);
}

template <>
nb::class_<Buffer> bind_handle<Buffer>(nb::handle scope, const char* name, const char* doc) {
  return {scope, name, doc, nb::is_weak_referenceable(), nb::pooled(), buffer_slots()};
}

FillPattern::FillPattern(nb::handle value) {
  if (PyLong_Check(value.ptr())) {
    int number = -1;
    if (!nb::try_cast(nb::int_(value), number) || number < 0 || number > 255) {
      throw std::overflow_error(cat("an int to fill with is one byte, from 0 to 255, not ", str_of(value),
                                    "; for more, give bytes or a NumPy or ctypes scalar"));
    }
    bytes_[0] = static_cast<std::byte>(number);
    return;
  }
  if (PyObject_CheckBuffer(value.ptr()) == 0)
    throw_wrong_type("the value to fill with", "an int or bytes-like", value);
  // The size is checked before anything is copied, since a large array is easily given here by mistake.
  // The format is not asked for, since the types of NumPy's extensions, such as bfloat16, have none.
  Py_buffer view;
  if (PyObject_GetBuffer(value.ptr(), &view, PyBUF_INDIRECT) != 0) throw nb::python_error();
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> pattern(&view, PyBuffer_Release);
  size_ = pattern->len;
  if (size_ != 1 && size_ != 2 && size_ != 4) {
    throw std::invalid_argument(cat("the value to fill with must have 1, 2 or 4 bytes, not ", size_));
  }
  if (PyBuffer_ToContiguous(bytes_.data(), &view, pattern->len, 'C') != 0) throw nb::python_error();
}

void bind_buffer(nb::module_& module) {
  auto type = bind_resource<Buffer>(
      module, "Buffer",
      "Bytes on a device or on the host. They stay until all work that was given the buffer has ended.",
      false);
  refuse_construction(type, "a memory resource, Device.allocate() or Buffer.from_handle()");
  type.def_static(
          "from_handle", from_handle, "ptr"_a.none(), "size"_a, "mr"_a.none() = nb::none(),
          "owner"_a.none() = nb::none(), nb::kw_only(), "stream"_a.none() = nb::none(),
          nb::sig(
              "def from_handle(ptr: typing.SupportsInt | None, size: int, mr: MemoryResource | None = None, "
              "owner: object = None, *, stream: tenure.typing.IsStreamType | None = None) -> Buffer"),
          "A buffer over memory that exists.\n\n"
          "When it is released, ``mr.deallocate`` is called with ``stream``, or ``owner`` is let go.")
      .def(
          "close", close_buffer, "stream"_a.none() = nb::none(), nb::kw_only(), "wait"_a = false,
          "Free the memory, in the order of ``stream`` if one is given, once no work, graph, slice or export "
          "needs it.\n\n"
          "Raises what fails during the call. With ``wait=True`` it first waits for pending work.")
      .def_prop_ro(
          "handle", [](const Buffer& self) { return self.is_closed() ? 0 : self.handle(); },
          "Its address, or 0 once closed.\n\n"
          "Work that is given the address keeps the buffer. From now on the memory also outlasts what is\n"
          "queued, when the buffer is dropped, on every stream that Tenure knows other libraries to reach.")
      .def(
          "address_on",
          [](const Buffer& self, StreamLike stream) { return self.address_on(StreamArgument(stream)); },
          "stream"_a,
          "Its address, for work that another library will queue on ``stream``, or capture there.\n\n"
          "The memory outlasts that work, and no other stream delays its release.")
      .def_prop_ro("size", &Buffer::size, "Its size in bytes, or 0 once closed.")
      .def_prop_ro(
          "memory_resource",
          [](const Buffer& self) {
            return self.is_closed() ? nb::none() : from_memory_resource(self.memory_resource());
          },
          nb::sig("def memory_resource(self) -> MemoryResource | None"),
          "Where it came from, if that is known.")
      .def_prop_ro(
          "owner", [](const Buffer& self) { return self.is_closed() ? nb::none() : object_of(self.owner()); },
          "The object that keeps its memory valid, if it was given one.")
      .def_prop_rw(
          "name", [](const Buffer& self) { return from_text(self.is_closed() ? "" : self.name()); },
          [](const Buffer& self, nb::handle name) {
            if (!nb::isinstance<nb::str>(name)) throw_wrong_type("a buffer's name", "a str", name);
            self.set_name(to_bytes(name, "a buffer's name"));
          },
          nb::for_setter(nb::sig("def name(self, value: str, /) -> None")),
          nb::for_setter(nb::arg("value").none()),
          nb::for_getter("What reports call it: at most 1024 bytes, and '' until it is set. A slice has its "
                         "whole's."))
      .def_prop_ro("device_id", &Buffer::device_id, "Its device's number, or -1.")
      .def_prop_ro("is_device_accessible", &Buffer::is_device_accessible, "Whether kernels can reach it.")
      .def_prop_ro("is_host_accessible", &Buffer::is_host_accessible, "Whether the host can reach it.")
      .def_prop_ro("is_managed", &Buffer::is_managed, "Whether it is managed memory.")
      .def("__getitem__", slice, "A view of those bytes, which keeps the whole alive.")
      .def(
          "copy_from",
          [](const Buffer& self, nb::handle source, StreamLike stream, CopyOptionsLike options) {
            const StreamArgument target(stream);
            copy(Operands(target).source(source, "src"), self, target, options);
          },
          "src"_a, nb::kw_only(), "stream"_a, "options"_a.none() = nb::none(),
          "Queue a copy from a buffer or a dense array of the same size.")
      .def(
          "copy_to",
          [](const Buffer& self, nb::handle destination, StreamLike stream, CopyOptionsLike options) {
            const StreamArgument target(stream);
            if (destination.is_none()) {
              Buffer fresh = detail::allocate_like(self, target);
              copy(self, fresh, target, options);
              const auto resource = self.memory_resource();
              return nb::typed<nb::object, Buffer>(from_allocation(std::move(fresh), *resource));
            }
            copy(self, Operands(target).destination(destination, "dst"), target, options);
            return nb::typed<nb::object, Buffer>(nb::borrow(destination));
          },
          "dst"_a.none() = nb::none(), nb::kw_only(), "stream"_a, "options"_a.none() = nb::none(),
          "Queue a copy to a buffer or a dense array of the same size, or to a new buffer from the same "
          "resource, and return that.")
      .def(
          "fill",
          [](const Buffer& self, nb::handle value, StreamLike stream) {
            self.fill_bytes(FillPattern(value).bytes(), StreamArgument(stream));
          },
          "value"_a, nb::kw_only(), "stream"_a,
          "Queue a fill with an int from 0 to 255, or with a pattern of 1, 2 or 4 bytes.")
      .def(
          "record_use",
          [](const Buffer& self, StreamLike stream) { self.record_use(StreamArgument(stream)); }, "stream"_a,
          "Keep the memory for work on ``stream`` that Tenure cannot see, such as another library's.\n\n"
          "It covers all that is on the stream when the buffer is dropped. On a bare handle, an unwrapped\n"
          "foreign stream or the per-thread default stream, it covers what is queued already.")
      .def(
          "set_deallocation_stream",
          [](const Buffer& self, StreamLike stream) {
            const StreamArgument target(stream);
            self.set_deallocation_stream(target);
            keep_for_deallocate(self, stream, target);
          },
          "stream"_a, "Choose the stream in whose order the memory is freed.");
  def_equality(type, [](const Buffer& self) { return detail::peek<detail::BufferImpl>(self).address; });
  def_repr(type, [](const Buffer& self) {
    return cat("ptr=", detail::hex(self.as_argument().integer), " size=", self.size());
  });
}

}  // namespace tenure::python
