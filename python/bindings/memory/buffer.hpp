#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "bindings/base/convert.hpp"

namespace tenure::python {

// For Buffer and its subclasses, which inherit none.
nb::type_slots buffer_slots();

// What to fill memory with: an int from 0 to 255, or any object that exposes 1, 2 or 4 bytes.
class FillPattern {
 public:
  explicit FillPattern(nb::handle value);
  std::span<const std::byte> bytes() const { return {bytes_.data(), size_}; }

 private:
  std::array<std::byte, 4> bytes_{};
  std::size_t size_ = 1;
};

}  // namespace tenure::python
