// Counts bytes on the host, to check the result of `tenure demo`. Python would need tens of seconds for a
// gigabyte.
#include <array>
#include <cstdint>
#include <memory>
#include <span>

#include "bindings/base/interpreter.hpp"

namespace tenure::python {
namespace {

using Counts = std::array<std::uint64_t, 256>;

Counts count(std::span<const std::uint8_t> bytes) {
  // With one table, each increment in a run of equal bytes would wait for the one before.
  std::array<Counts, 4> tables{};
  for (; bytes.size() >= tables.size(); bytes = bytes.subspan(tables.size())) {
    ++tables[0][bytes[0]], ++tables[1][bytes[1]], ++tables[2][bytes[2]], ++tables[3][bytes[3]];
  }
  Counts totals{};
  for (const std::uint8_t byte : bytes) ++totals[byte];
  for (const Counts& table : tables) {
    for (std::size_t byte = 0; byte < totals.size(); ++byte) totals[byte] += table[byte];
  }
  return totals;
}

}  // namespace

void bind_count_bytes(nb::module_& module) {
  module.def(
      "count_bytes",
      [](nb::handle data) {
        Py_buffer view;
        if (PyObject_GetBuffer(data.ptr(), &view, PyBUF_SIMPLE) != 0) throw nb::python_error();
        const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&view, PyBuffer_Release);
        nb::typed<nb::list, int> counts;
        for (const std::uint64_t total :
             count({static_cast<const std::uint8_t*>(view.buf), static_cast<std::size_t>(view.len)})) {
          counts.append(total);
        }
        return counts;
      },
      "How often each of the 256 values occurs in a bytes-like object, counted on the host.");
}

}  // namespace tenure::python
