#include "bindings/interop/import.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "base/text.hpp"
#include "bindings/base/bytes.hpp"
#include "bindings/base/convert.hpp"
#include "bindings/base/quick.hpp"
#include "bindings/interop/dtype.hpp"
#include "bindings/interop/torch_calls.hpp"
#include "bindings/interop/torch_tensors.hpp"
#include "bindings/lifetime/collector.hpp"
#include "interop/dlpack.hpp"
#include "interop/export.hpp"

namespace tenure::python {
namespace {

using namespace detail;

// g_exchanges is filled from the front and never emptied. Each entry keeps its type alive, so that no other
// type can take that address.
struct Exchange {
  PyTypeObject* type;
  const DLPackExchangeAPI* table;
};
constinit std::array<std::atomic<const Exchange*>, 32> g_exchanges{};

void remember(PyTypeObject* type, const DLPackExchangeAPI* table) {
  auto entry = std::make_unique<Exchange>(Exchange{type, table});
  for (auto& slot : g_exchanges) {
    if (const Exchange* empty = nullptr; slot.compare_exchange_strong(empty, entry.get())) {
      Py_INCREF(entry.release()->type);
      return;
    }
  }
}

// The producer's deleter may need Python, so it is not called once Python has exited.
template <class Managed>
MemoryView adopt(Managed* tensor, nb::handle object, const Owner& storage = {}) {
  const Owner managed(tensor, [kept = storage](Managed* done) mutable {
    run_cleanup([&] { call_deleter(done); });
    kept = nullptr;
  });
  watch_collections();
  Decref reference = take_reference(object);
  reference.companion = managed;
  return {view_of(*tensor, Owner(object.ptr(), std::move(reference))),
          nb::borrow(object),
          {},
          tensor->dl_tensor.strides != nullptr};
}

template <class Managed>
MemoryView consume(nb::handle capsule, const char* name, const char* used_name, nb::handle object) {
  auto* tensor = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), name));
  if (tensor == nullptr || PyCapsule_SetName(capsule.ptr(), used_name) != 0) throw nb::python_error();
  return adopt(tensor, object);
}

// Returns the `stream` argument for the object's __dlpack__.
nb::object dlpack_stream(nb::handle object, ArrayConsumer& consumer) {
  if (const auto handle = consumer.has_stream() ? consumer.handle_for_producer() : std::nullopt)
    return nb::int_(reinterpret_cast<std::uintptr_t>(*handle));
  // JAX would take -1 for a stream's handle. Given None, JAX waits until the array is ready.
  if (class_name(object).starts_with("jax")) return nb::none();
  return nb::int_(-1);
}

// `descr` is a list of (name, type, ...) tuples, in which a type may be such a list in turn.
bool has_objects(nb::handle descr, int depth = 0) {
  constexpr int kMaxDepth = 64;
  if (depth > kMaxDepth) throw nb::buffer_error("the array's records are nested too deeply");
  if (std::string typestr; nb::try_cast(descr, typestr)) return typestr.size() > 1 && typestr[1] == 'O';
  if (!nb::isinstance<nb::list>(descr)) return false;
  for (const nb::handle field : descr) {
    if (nb::isinstance<nb::tuple>(field) && nb::len(field) > 1 &&
        has_objects(nb::object(field[1]), depth + 1))
      return true;
  }
  return false;
}

// Parses the fields that __array_interface__ and __cuda_array_interface__ have in common.
struct Interface {
  Interface(nb::handle object, nb::handle description) : object(object) {
    if (PyDict_Update(fields.ptr(), description.ptr()) != 0) throw nb::python_error();
    if (!field("mask").is_none()) throw nb::buffer_error("an array with a mask cannot be viewed");
    const nb::object data = field("data");
    std::pair<nb::handle, nb::handle> pair;
    std::string typestr;
    if (!nb::isinstance<nb::tuple>(data) || !nb::try_cast(data, pair) ||
        !nb::try_cast(field("shape"), layout.shape) || !nb::try_cast(field("typestr"), typestr) ||
        (!field("strides").is_none() && !nb::try_cast(field("strides"), layout.strides))) {
      throw nb::buffer_error(
          cat("the array interface of ", class_name(object), " is not valid: ", repr_of(fields)).c_str());
    }
    address = to_address(pair.first, "an array's address");
    layout.readonly = is_true(pair.second);
    layout.type = parse_typestr(typestr);
    // NumPy leaves out of `descr` the fields that overlap or are out of order, so the dtype is asked too.
    if (typestr[1] == 'V' &&
        (has_objects(field("descr")) ||
         is_true(nb::getattr(nb::getattr(object, "dtype", nb::none()), "hasobject", nb::none()))))
      throw nb::buffer_error("cannot view records that have Python objects in them");
    const auto width = static_cast<std::int64_t>(layout.type.size());
    for (std::int64_t& stride : layout.strides) {
      if (stride % width != 0)
        throw_python_error("ExchangeValueError", "the array's strides are not multiples of its item size");
      stride /= width;
    }
    const bool has_fields =
        typestr[1] == 'V' && nb::isinstance<nb::list>(field("descr")) &&
        !nb::list(field("descr")).equal(nb::list(nb::make_tuple(nb::make_tuple("", typestr))));
    dtype = has_fields ? field("descr") : field("typestr");
  }

  nb::object field(const char* name) const { return fields.get(name, nb::none()); }
  MemoryView view(Residence residence) const {
    return {view_at(address, layout, residence, own(object)), nb::borrow(object), dtype,
            !field("strides").is_none()};
  }

  nb::handle object;
  nb::dict fields;
  CUdeviceptr address = 0;
  Layout layout;
  nb::object dtype;
};

MemoryView from_cuda_interface(const Interface& interface, ArrayConsumer& consumer) {
  const Residence residence = residence_at(interface.address);
  MemoryView view = interface.view(residence);
  const nb::object producer = interface.field("stream");
  if (consumer.has_stream() && !producer.is_none()) {
    consumer.wait_for(reinterpret_cast<CUstream>(to_address(producer, "an array's stream")),
                      device_of(residence));
  }
  return view;
}

// Returns an invalid object if the attribute is missing. Unlike hasattr(), this lets through any other
// exception that a property raises to explain itself.
nb::object optional_attribute(nb::handle object, const char* name) {
  nb::object value = nb::steal(PyObject_GetAttrString(object.ptr(), name));
  if (value.is_valid()) return value;
  if (PyErr_ExceptionMatches(PyExc_AttributeError) == 0) throw nb::python_error();
  PyErr_Clear();
  return value;
}

}  // namespace

nb::tuple to_tuple(std::span<const std::int64_t> numbers, std::int64_t scale) {
  nb::list list;
  for (const std::int64_t number : numbers) list.append(number * scale);
  return nb::tuple(list);
}

MemoryView adopt_tensor(DLManagedTensorVersioned* tensor) { return adopt(tensor, nb::none()); }

const DLPackExchangeAPI* known_exchange(const PyTypeObject* type) noexcept {
  for (const auto& slot : g_exchanges) {
    const Exchange* known = slot.load(std::memory_order_acquire);
    if (known == nullptr) break;
    if (known->type == type) return known->table;
  }
  return nullptr;
}

const DLPackExchangeAPI* find_exchange(PyTypeObject* type) {
  if (const DLPackExchangeAPI* known = known_exchange(type)) return known;
  if (PyType_IsSubtype(type, type_of<MemoryView>()) != 0) return nullptr;
  const nb::object capsule =
      nb::getattr(reinterpret_cast<PyObject*>(type), "__dlpack_c_exchange_api__", nb::none());
  constexpr const char* kName = "dlpack_exchange_api";
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  const auto* header =
      static_cast<const DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  while (header != nullptr && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
  const auto* table = reinterpret_cast<const DLPackExchangeAPI*>(header);
  if (table != nullptr) remember(type, table);
  return table;
}

void check_exchange(int status) {
  if (status == 0) return;
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  throw nb::buffer_error("an array's DLPack exchange API failed, and gave no reason");
}

CUstream current_stream(const DLPackExchangeAPI& producer, int device) {
  void* stream = nullptr;
  check_exchange(producer.current_work_stream(kDLCUDA, device, &stream));
  return stream != nullptr ? static_cast<CUstream>(stream) : CU_STREAM_LEGACY;
}

void refuse_lazy_conjugate(nb::handle object) {
  const nb::object is_conj = nb::getattr(object, "is_conj", nb::none());
  if (!is_conj.is_none() && is_true(is_conj()))
    throw std::invalid_argument(
        "this tensor's memory does not hold its conjugated values; call resolve_conj() on it");
}

void refuse_lazy_negation(nb::handle tensor) {
  if (is_lazily_negated(tensor)) [[unlikely]]
    throw std::invalid_argument(
        "this tensor's memory does not hold its negated values; call resolve_neg() on it");
}

MemoryView import_exchanged(const DLPackExchangeAPI& producer, nb::handle object) {
  // Torch's managed tensor keeps the tensor, which may be given another storage.
  Owner storage;
  if (is_torch_tensor(object)) {
    refuse_lazy_negation(object);
    storage = own(storage_of(object));
  }
  DLManagedTensorVersioned* tensor = nullptr;
  check_exchange(producer.managed_tensor_from_py_object_no_sync(object.ptr(), &tensor));
  MemoryView view = adopt(tensor, object, storage);
  if (view.type().code == DataType::Code::complex) refuse_lazy_conjugate(object);
  return view;
}

MemoryView import_dlpack(nb::handle object, ArrayConsumer& consumer) {
  using namespace nb::literals;
  const nb::object device = object.attr("__dlpack_device__")();
  const auto number = [&](int index) { return static_cast<int>(nb::int_(nb::object(device[index]))); };
  const Residence residence = [&] {
    try {
      return residence_of(number(0), number(1));
    } catch (const std::invalid_argument& error) {
      throw_python_error("ExchangeValueError", error.what());
    }
  }();
  // Producers of host memory, pinned too, insist that there is no stream.
  const bool on_stream =
      residence.kind == Residence::Kind::device || residence.kind == Residence::Kind::managed;
  const nb::object stream = on_stream ? dlpack_stream(object, consumer) : nb::none();
  const nb::object method = object.attr("__dlpack__");
  nb::object capsule;
  try {
    capsule = method("stream"_a = stream,
                     "max_version"_a = nb::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    capsule = method("stream"_a = stream);
  }
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0)
    return consume<DLManagedTensorVersioned>(capsule, "dltensor_versioned", "used_dltensor_versioned",
                                             object);
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor") != 0)
    return consume<DLManagedTensor>(capsule, "dltensor", "used_dltensor", object);
  throw ArgumentError(
      cat(class_name(object), ".__dlpack__() must return an unused DLPack capsule, got ", repr_of(capsule)));
}

MemoryView import_cuda_interface(nb::handle object, ArrayConsumer& consumer) {
  return from_cuda_interface({object, nb::object(object.attr("__cuda_array_interface__"))}, consumer);
}

MemoryView import_host_interface(nb::handle object) {
  return Interface(object, nb::object(object.attr("__array_interface__"))).view({Residence::Kind::host});
}

std::optional<MemoryView> import_array(nb::handle object, ArrayConsumer& consumer) {
  if (nb::hasattr(object, "__dlpack__")) {
    try {
      return import_dlpack(object, consumer);
    } catch (const nb::python_error& error) {
      // DLPack cannot describe structs or dates, but the array interfaces can.
      if (!error.matches(PyExc_BufferError)) throw;
      if (nb::hasattr(object, "__array_interface__")) return import_host_interface(object);
      if (!nb::hasattr(object, "__cuda_array_interface__")) throw;
    }
  }
  const nb::object description = optional_attribute(object, "__cuda_array_interface__");
  if (!description.is_valid()) return std::nullopt;
  return from_cuda_interface({object, description}, consumer);
}

}  // namespace tenure::python
