// Reads the protocols by which other libraries describe their arrays. Each function that takes a `consumer`
// orders the consumer's stream, if there is one, after the producer's.
#pragma once

#include <optional>

#include "bindings/base/errors.hpp"
#include "interop/consumer.hpp"
#include "tenure/strided_view.hpp"

struct DLPackExchangeAPI;

namespace tenure::python {

// This is the class that Python calls StridedMemoryView.
struct MemoryView : StridedView {
  nb::object exporter;
  // This is what numpy.dtype() takes. It is None for untyped elements, and null where type() is enough.
  nb::object dtype;
  bool has_strides = true;  // It is false if the producer gave no strides.
};
inline bool is_memory_view(nb::handle object) { return nb::isinstance<MemoryView>(object); }

// Returns a tuple of the numbers, each multiplied by `scale`.
nb::tuple to_tuple(std::span<const std::int64_t> numbers, std::int64_t scale = 1);

// Takes over a tensor that no Python object stands for.
MemoryView adopt_tensor(DLManagedTensorVersioned* tensor);

// Returns the type's table of DLPack's C exchange API, or null if the type has none or is our own.
const DLPackExchangeAPI* find_exchange(PyTypeObject* type);
// Returns the table only if find_exchange() has found it before. It calls no Python code.
const DLPackExchangeAPI* known_exchange(const PyTypeObject* type) noexcept;
// Throws what a function of the exchange API has raised, if `status` reports a failure.
void check_exchange(int status);
CUstream current_stream(const DLPackExchangeAPI& producer, int device);
// Torch conjugates and negates by flags, which its exchange API neither applies nor passes on.
void refuse_lazy_conjugate(nb::handle object);
void refuse_lazy_negation(nb::handle tensor);

MemoryView import_exchanged(const DLPackExchangeAPI& producer, nb::handle object);
MemoryView import_dlpack(nb::handle object, detail::ArrayConsumer& consumer);
MemoryView import_cuda_interface(nb::handle object, detail::ArrayConsumer& consumer);
MemoryView import_host_interface(nb::handle object);
// Imports through __dlpack__, or else through __cuda_array_interface__. Returns no view if the object has
// neither.
std::optional<MemoryView> import_array(nb::handle object, detail::ArrayConsumer& consumer);

}  // namespace tenure::python
