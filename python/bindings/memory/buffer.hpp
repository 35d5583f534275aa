#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "bindings/base/convert.hpp"

namespace tenure::python {

// Returns the type slots for Buffer and for each of its subclasses, since a subclass does not inherit them.
nb::type_slots buffer_slots();

// Converts the value to fill memory with: an int from 0 to 255, or any object that exposes 1, 2 or 4 bytes.
class FillPattern {
 public:
  explicit FillPattern(nb::handle value);
  std::span<const std::byte> bytes() const { return {bytes_.data(), size_}; }

 private:
  std::array<std::byte, 4> bytes_{};
  std::size_t size_ = 1;
};

}  // namespace tenure::python
