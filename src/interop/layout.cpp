#include "interop/layout.hpp"

#include <algorithm>
#include <stdexcept>

#include "base/text.hpp"

namespace tenure::detail {
namespace {

[[noreturn]] void throw_too_large() {
  throw std::invalid_argument("the array's size does not fit in 64 bits");
}

std::int64_t times(std::int64_t left, std::int64_t right) {
  if (__builtin_mul_overflow(left, right, &left)) throw_too_large();
  return left;
}

std::int64_t plus(std::int64_t left, std::int64_t right) {
  if (__builtin_add_overflow(left, right, &left)) throw_too_large();
  return left;
}

bool is_empty(Dimensions shape) { return std::ranges::find(shape, 0) != shape.end(); }

}  // namespace

Extent extent_of(DataType type, Dimensions shape, Dimensions strides) {
  if (!strides.empty() && strides.size() != shape.size())
    throw std::invalid_argument(
        cat("the strides ", to_text(strides), " do not go with the shape ", to_text(shape)));
  const std::int64_t bits = std::int64_t{type.bits} * type.lanes;
  if (bits == 0) throw std::invalid_argument("an array's elements must have a size");
  std::int64_t count = 1;
  for (const std::int64_t length : shape) {
    if (length < 0) throw std::invalid_argument(cat("the shape ", to_text(shape), " has a negative length"));
    count = times(count, std::max<std::int64_t>(length, 1));
  }
  if (is_empty(shape)) return {};

  std::int64_t before = 0;
  std::int64_t after = strides.empty() ? count : 1;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    const std::int64_t reach = times(shape[axis] - 1, strides[axis]);
    if (reach < 0) {
      before = plus(before, times(reach, -1));
    } else {
      after = plus(after, reach);
    }
  }
  // Elements of less than a byte are packed.
  const auto bytes = [&](std::int64_t elements) {
    return static_cast<std::size_t>(plus(times(elements, bits), 7) / 8);
  };
  return {bytes(before), bytes(before) + bytes(after)};
}

bool is_dense(Dimensions shape, Dimensions strides) noexcept {
  if (strides.empty()) return true;
  // Each dimension longer than one must step over exactly the dimensions inside it. In row-major order, one
  // pass finds them all.
  std::size_t left = std::ranges::count_if(shape, [](std::int64_t length) { return length > 1; });
  std::uint64_t covered = 1;
  for (std::size_t before = 0; left > 0 && left != before;) {
    before = left;
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      if (shape[axis] <= 1 || static_cast<std::uint64_t>(strides[axis]) != covered) continue;
      covered *= shape[axis];
      --left;
    }
  }
  return left == 0 || is_empty(shape);
}

std::vector<std::int64_t> row_major_strides(Dimensions shape) {
  std::vector<std::int64_t> strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = times(strides[axis], std::max<std::int64_t>(shape[axis], 1));
  return strides;
}

std::string to_text(Dimensions dimensions) {
  std::string text;
  for (const std::int64_t value : dimensions) text += cat(text.empty() ? "" : ", ", value);
  return cat("(", text, dimensions.size() == 1 ? ",)" : ")");
}

std::string describe_gaps(Dimensions shape, Dimensions strides) {
  return cat("an array whose elements are not dense (shape ", to_text(shape), ", strides ", to_text(strides),
             "). Make a contiguous copy of it");
}

}  // namespace tenure::detail
