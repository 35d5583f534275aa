#include "bindings/interop/export.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <mutex>
#include <unordered_map>

#include "bindings/base/convert.hpp"
#include "bindings/base/imports.hpp"
#include "bindings/interop/dtype.hpp"
#include "bindings/interop/streams.hpp"
#include "bindings/lifetime/resource.hpp"
#include "interop/dlpack.hpp"
#include "interop/export.hpp"

namespace tenure::python {
namespace {

using namespace detail;
using Kind = Residence::Kind;
using Pair = std::pair<int, int>;

// The protocols want a BufferError for whatever cannot be exported.
template <class Action>
auto or_buffer_error(Action action) {
  try {
    return action();
  } catch (const std::invalid_argument& error) {
    throw nb::buffer_error(error.what());
  }
}

// DLPack

template <class Managed, const char* Name>
nb::object to_capsule(Managed* tensor) {
  // A consumer renames the capsule, and calls the deleter itself.
  PyObject* capsule = PyCapsule_New(tensor, Name, [](PyObject* self) {
    if (PyCapsule_IsValid(self, Name) != 0)
      call_deleter(static_cast<Managed*>(PyCapsule_GetPointer(self, Name)));
  });
  if (capsule != nullptr) return nb::steal(capsule);
  call_deleter(tensor);
  throw nb::python_error();
}
constexpr char kLegacyName[] = "dltensor";
constexpr char kVersionedName[] = "dltensor_versioned";

ExportOptions export_options(Residence actual, std::optional<std::intptr_t> stream,
                             std::optional<Pair> device) {
  Residence wanted = device ? residence_of(device->first, device->second) : actual;
  // A consumer that takes pinned memory without naming a stream works on the host, and torch accepts such
  // memory only if it is described as the host's.
  if (!device && !stream && actual.kind == Kind::pinned) wanted = {Kind::host};
  if (wanted.kind == Kind::host || stream == -1) return {.residence = wanted};
  return {.stream = reinterpret_cast<CUstream>(stream.value_or(0)), .residence = wanted};
}

constexpr auto kPairName = nb::detail::const_name("tuple[int, int]");
using PairLike = Raw<kPairName>;

std::optional<Pair> to_pair(PairLike value, const char* what) {
  std::optional<Pair> pair;
  if (!nb::try_cast(value.object, pair))
    throw_python_error("ExchangeTypeError", cat(what, " must be a tuple of two integers or None"));
  return pair;
}

nb::object dlpack(nb::handle self, std::optional<std::intptr_t> stream, PairLike version, PairLike dl_device,
                  nb::handle copy) {
  const std::optional<Pair> max_version = to_pair(version, "max_version");
  const std::optional<Pair> device = to_pair(dl_device, "dl_device");
  if (stream && *stream < -1)
    throw std::invalid_argument(cat("stream must be a stream's handle or -1, got ", *stream));
  if (is_true(copy)) throw nb::buffer_error("an export makes no copy; use copy_to() first");
  return or_buffer_error([&] {
    MemoryView view = to_memory_view(self);
    const ExportOptions options = export_options(view.residence(), stream, device);
    if (!options.stream) prepare_for_host_copies(view);
    const Residence residence = exported_residence(view, options);
    const Stream consumer =
        options.stream ? wrap_consumer_stream(*options.stream, device_of(residence)) : Stream();
    if (max_version && max_version->first >= DLPACK_MAJOR_VERSION)
      return to_capsule<DLManagedTensorVersioned, kVersionedName>(view.to_dlpack(options));
    return to_capsule<DLManagedTensor, kLegacyName>(view.to_legacy_dlpack(options));
  });
}

Pair dlpack_device(nb::handle self) {
  const Residence residence = or_buffer_error([&] { return to_memory_view(self).residence(); });
  return {static_cast<int>(residence.kind), residence.device_id};
}

// The array interfaces

// A consumer of the array interfaces keeps the Python object and nothing else, but a Buffer lets go of its
// memory when it is closed. So each Buffer object whose interface has been read keeps an export until it
// dies. The exports are in this table, and not in the objects, to keep all other buffers small.
struct InterfaceExports {
  std::mutex mutex;
  std::unordered_map<void*, Handle> by_object;
};
constinit std::atomic<bool> g_any_interface_export{false};

void export_until_death(nb::handle self, const Buffer& memory) {
  auto& exports = immortal<InterfaceExports>();
  Handle handle = make_export(memory, "__cuda_array_interface__");
  g_any_interface_export.store(true);
  {
    const std::lock_guard lock(exports.mutex);
    if (!exports.by_object.try_emplace(self.ptr(), std::move(handle)).second) return;
  }
  nb::keep_alive_cb(self, self.ptr(), [](void* object) noexcept {
    if (phase() == Phase::forked) return;
    auto& table = immortal<InterfaceExports>();
    std::unique_lock lock(table.mutex);
    const auto entry = table.by_object.extract(object);
    lock.unlock();
  });
}

nb::dict describe(const MemoryView& view) {
  const bool described_by_numpy =
      view.type().code == DataType::Code::opaque && view.dtype.is_valid() && !view.dtype.is_none();
  const auto width = static_cast<std::int64_t>(view.type().size());
  if (8 * width != std::int64_t{view.type().bits} * view.type().lanes)
    throw nb::buffer_error("the array interfaces cannot describe elements of less than a byte");
  nb::dict fields;
  fields["version"] = 3;
  fields["data"] = nb::make_tuple(view.size() > 0 ? view.address() : 0, view.is_readonly());
  fields["shape"] = to_tuple(view.shape());
  fields["strides"] = nb::none();
  if (!std::ranges::equal(view.strides(), row_major_strides(view.shape())))
    fields["strides"] = to_tuple(view.strides(), width);
  fields["typestr"] = typestr_of(view.type()).c_str();
  if (described_by_numpy) {
    const nb::object dtype = import_from("numpy", "dtype")(view.dtype);
    fields["typestr"] = dtype.attr("str");
    // NumPy imports a module for dtype.descr, so it is asked only for a struct. See Note [Imports].
    fields["descr"] = dtype.attr("names").is_none()
                          ? nb::list(nb::make_tuple(nb::make_tuple("", dtype.attr("str"))))
                          : nb::list(dtype.attr("descr"));
  }
  return fields;
}

// The consumer of this interface names no stream, so the legacy default stream stands in for the consumer's.
nb::dict cuda_array_interface(nb::handle self) {
  const MemoryView view = to_memory_view(self);
  const Residence residence = view.residence();
  if (!residence.is_device_accessible())
    throw nb::attribute_error("memory that no device can reach has no __cuda_array_interface__");
  nb::dict fields = describe(view);
  const bool pending = hand_over_to_legacy_stream(view.buffer(), device_of(residence));
  fields["stream"] = pending ? std::optional(1) : std::nullopt;
  if (!is_memory_view(self)) export_until_death(self, view.buffer());
  return fields;
}

nb::dict host_array_interface(const MemoryView& view) {
  if (!view.residence().is_host_accessible())
    throw nb::attribute_error("memory that the host cannot reach has no __array_interface__");
  // The consumer keeps the view itself, and so nothing that is added to this copy of it.
  StridedView copy = view;
  prepare_for_host_copies(copy);
  return describe(view);
}

// The buffer protocol

// A Py_buffer refers to one of these as a Python object, so that the collector sees the export.
struct HostExport : Handle {
  explicit HostExport(const StridedView& view)
      : Handle(make_export(view.buffer(), "buffer protocol")),
        shape(view.shape().begin(), view.shape().end()) {
    for (const std::int64_t stride : view.strides())
      strides.push_back(stride * static_cast<Py_ssize_t>(view.type().size()));
  }
  std::vector<Py_ssize_t> shape;
  std::vector<Py_ssize_t> strides;
};

void fill_buffer(nb::handle self, Py_buffer& out, int flags) {
  MemoryView view = to_memory_view(self);
  const auto asked = [&](int flag) { return (flags & flag) == flag; };
  if (!view.residence().is_host_accessible())
    throw std::invalid_argument("the host cannot reach this memory; copy it to pinned memory first");
  if (asked(PyBUF_WRITABLE) && view.is_readonly()) throw std::invalid_argument("this array is read-only");
  const char* format = is_memory_view(self) ? format_of(view.type()) : "B";
  if (format == nullptr)
    throw std::invalid_argument("the buffer protocol has no format for this array's elements");

  prepare_for_host_copies(view);
  nb::object object = nb::cast(HostExport(view));
  HostExport& exported = *nb::inst_ptr<HostExport>(object);
  const auto width = static_cast<Py_ssize_t>(view.type().size());
  static char nothing = 0;
  out = {.buf = view.size() > 0 ? reinterpret_cast<void*>(view.address()) : &nothing,
         .len = view.size() * width,
         .itemsize = width,
         .readonly = view.is_readonly() ? 1 : 0,
         .ndim = static_cast<int>(exported.shape.size()),
         .format = asked(PyBUF_FORMAT) ? const_cast<char*>(format) : nullptr,
         .shape = exported.shape.data(),
         .strides = exported.strides.data()};
  const auto lacks = [&](bool wanted, char order) {
    return wanted && PyBuffer_IsContiguous(&out, order) == 0;
  };
  if (lacks(!asked(PyBUF_STRIDES) || asked(PyBUF_C_CONTIGUOUS), 'C') ||
      lacks(asked(PyBUF_F_CONTIGUOUS), 'F') || lacks(asked(PyBUF_ANY_CONTIGUOUS), 'A')) {
    throw std::invalid_argument("this array is not contiguous in the order that was asked for");
  }
  if (!asked(PyBUF_STRIDES)) out.strides = nullptr;
  if (!asked(PyBUF_ND)) {
    out.shape = nullptr;
    out.ndim = 1;
  }
  out.obj = object.release().ptr();
}

template <class T>
void def_exports() {
  extend<T>()
      .def("__dlpack__", dlpack, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a.none() = nb::none(),
           "dl_device"_a.none() = nb::none(), "copy"_a.none() = nb::none(),
           "A DLPack capsule that keeps the memory. ``stream`` waits for the work that was given it.")
      .def("__dlpack_device__", dlpack_device, "DLPack's type and number of the device that has the memory.")
      .def_prop_ro("__cuda_array_interface__", cuda_array_interface,
                   nb::sig("def __cuda_array_interface__(self) -> dict[str, typing.Any]"),
                   "Describes the memory, which from now on stays as long as this object, closed or not.");
}

}  // namespace

MemoryView to_memory_view(nb::handle object) {
  if (is_memory_view(object)) return nb::cast<const MemoryView&>(object);
  if (!nb::isinstance<Buffer>(object)) throw_wrong_type("self", "a Buffer or a StridedMemoryView", object);
  const auto& buffer = nb::cast<const Buffer&>(object);
  return {StridedView(buffer, {.shape = {static_cast<std::int64_t>(buffer.size())}}), nb::borrow(object)};
}

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  view->obj = nullptr;
  try {
    fill_buffer(self, *view, flags);
    return 0;
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_BufferError, error.what());
  } catch (const std::exception&) {
    raise_current_exception();
  }
  return -1;
}

int visit_interface_export(PyObject* self, visitproc visit, void* arg) {
  if (!g_any_interface_export.load(std::memory_order_relaxed) || phase() == Phase::forked) return 0;
  auto& exports = immortal<InterfaceExports>();
  std::unique_lock lock(exports.mutex);
  const auto found = exports.by_object.find(self);
  const Handle* handle = found != exports.by_object.end() ? &found->second : nullptr;
  lock.unlock();
  return handle != nullptr ? visit_handle(*handle, visit, arg) : 0;
}

void bind_arrays_export(nb::module_& module) {
  bind_handle<HostExport>(module, "_Export", "Keeps memory for a consumer of the buffer protocol.");
  def_exports<Buffer>();
  def_exports<MemoryView>();
  extend<MemoryView>().def_prop_ro("__array_interface__", host_array_interface,
                                   nb::sig("def __array_interface__(self) -> dict[str, typing.Any]"),
                                   "Describes memory that the host can reach, for NumPy.");
}

}  // namespace tenure::python
