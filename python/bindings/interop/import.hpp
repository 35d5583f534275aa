// Reading the protocols by which other libraries describe their arrays. Each function that takes a `consumer`
// orders its stream, if it has one, after the producer's.
#pragma once

#include <optional>

#include "bindings/base/errors.hpp"
#include "interop/consumer.hpp"
#include "tenure/strided_view.hpp"

struct DLPackExchangeAPI;

namespace tenure::python {

// What Python calls StridedMemoryView.
struct MemoryView : StridedView {
  nb::object exporter;
  nb::object dtype;  // What numpy.dtype() takes; None for no type at all; null where type() says it all.
  bool has_strides = true;  // False where the producer left them out.
};
inline bool is_memory_view(nb::handle object) { return nb::isinstance<MemoryView>(object); }

// Each number times `scale`.
nb::tuple to_tuple(std::span<const std::int64_t> numbers, std::int64_t scale = 1);

// The table of DLPack's C exchange API, if the type has one.
const DLPackExchangeAPI* find_exchange(PyTypeObject* type);
// The same, but only for a type that find_exchange() has been given.
const DLPackExchangeAPI* known_exchange(const PyTypeObject* type) noexcept;
// Throws what one of its functions has raised.
void check_exchange(int status);
CUstream current_stream(const DLPackExchangeAPI& producer, int device);
// Torch conjugates by a flag, which its exchange API neither applies nor passes on.
void refuse_lazy_conjugate(nb::handle object);

MemoryView import_exchanged(const DLPackExchangeAPI& producer, nb::handle object);
MemoryView import_dlpack(nb::handle object, detail::ArrayConsumer& consumer);
MemoryView import_cuda_interface(nb::handle object, detail::ArrayConsumer& consumer);
MemoryView import_host_interface(nb::handle object);
// Through __dlpack__, or else __cuda_array_interface__. Nothing if it has neither.
std::optional<MemoryView> import_array(nb::handle object, detail::ArrayConsumer& consumer);

}  // namespace tenure::python
