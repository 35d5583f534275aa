#pragma once

#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "tenure/data_type.hpp"
#include "tenure/handle.hpp"

namespace tenure {

// One argument of a launch, borrowed for the length of the call. A number is converted by value to what the
// parameter takes; a pointer or a trivially copyable struct is passed as it is; one of our objects is kept
// until the work ends.
struct Argument {
  enum class Kind : std::uint8_t { signed_integer, unsigned_integer, floating, complex, address, bytes };

  Argument() = default;
  template <std::integral T>
    requires(sizeof(T) <= 8)
  Argument(T number) noexcept
      : kind(std::is_signed_v<T> ? Kind::signed_integer : Kind::unsigned_integer),
        size(sizeof(T)),
        integer(static_cast<std::uint64_t>(+number)) {}
  template <class T>
    requires std::is_enum_v<T>
  Argument(T value) noexcept : Argument(static_cast<std::underlying_type_t<T>>(value)) {}
  template <std::floating_point T>
  Argument(T number) noexcept : kind(Kind::floating), size(sizeof(T)), real(static_cast<double>(number)) {}
  template <std::floating_point T>
  Argument(std::complex<T> number) noexcept
      : kind(Kind::complex), size(sizeof(number)), real(number.real()), imaginary(number.imag()) {}
  Argument(const volatile void* pointer) noexcept
      : kind(Kind::address), size(sizeof(pointer)), integer(reinterpret_cast<std::uintptr_t>(pointer)) {}

  template <class T>
    requires requires(const T& object) { object.as_argument(); }
  Argument(const T& object) : Argument(object.as_argument()) {}
  template <class T>
    requires(std::is_class_v<T> || std::is_union_v<T>) && std::is_trivially_copyable_v<T> &&
            (!requires(const T& object) { object.as_argument(); })
  Argument(const T& value) noexcept : Argument(from_bytes(&value, sizeof(T))) {}

  static Argument from_bytes(const void* data, std::size_t size) noexcept {
    Argument argument{};
    argument.kind = Kind::bytes;
    argument.size = size;
    argument.data = data;
    return argument;
  }

  Kind kind;
  bool is_buffer = false;    // Whether `resource` is memory that the launch's device has to reach.
  bool is_readonly = false;  // Of an array.
  std::uint32_t size;        // Of the value's own type. Zero for a number that has none, as in Python.
  union {
    std::uint64_t integer;  // Or the address.
    double real;
    const void* data;
  };
  union {
    double imaginary;
    std::uint16_t half_bits;  // Of a floating argument of one or two bytes.
  };
  detail::Resource* resource = nullptr;  // What the work must keep alive.
  DataType element_type{.bits = 0};      // Of an array. It has no bits for any other argument.
};

}  // namespace tenure
