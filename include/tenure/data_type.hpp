#pragma once

#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace tenure {

// The type of an array's elements, as DLPack describes it.
struct DataType {
  // DLPack's numbers. Those that have no name here, such as the 8-bit floats', are passed on as they are.
  enum class Code : std::uint8_t {
    signed_integer,
    unsigned_integer,
    floating,
    opaque,
    bfloat,
    complex,
    boolean
  };

  Code code = Code::signed_integer;
  std::uint8_t bits = 8;
  std::uint16_t lanes = 1;

  // An element of which only the size is known, such as a struct. DLPack cannot carry it.
  static DataType opaque(std::size_t bytes);
  template <class T>
    requires std::is_trivially_copyable_v<T>
  static DataType of() {
    if constexpr (std::same_as<T, bool>) {
      return {Code::boolean, 8};
    } else if constexpr (std::integral<T>) {
      return {std::is_signed_v<T> ? Code::signed_integer : Code::unsigned_integer, 8 * sizeof(T)};
    } else if constexpr (std::same_as<T, float> || std::same_as<T, double>) {
      return {Code::floating, 8 * sizeof(T)};
    } else if constexpr (std::same_as<T, std::complex<float>> || std::same_as<T, std::complex<double>>) {
      return {Code::complex, 8 * sizeof(T)};
    } else {
      return opaque(sizeof(T));
    }
  }

  // In bytes, rounded up.
  std::size_t size() const noexcept { return (std::size_t{bits} * lanes + 7) / 8; }
  bool operator==(const DataType&) const = default;
};

}  // namespace tenure
