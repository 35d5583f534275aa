// Does arithmetic on shapes and strides. Empty strides stand for row-major order without gaps.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tenure/strided_view.hpp"

namespace tenure::detail {

using Dimensions = std::span<const std::int64_t>;

// An array spans `size` bytes, of which `before` lie before its first element.
struct Extent {
  std::size_t before = 0;
  std::size_t size = 0;
};

// Throws for a negative length, strides of another rank, and a size that overflows.
Extent extent_of(DataType type, Dimensions shape, Dimensions strides);
bool is_dense(Dimensions shape, Dimensions strides) noexcept;
std::vector<std::int64_t> row_major_strides(Dimensions shape);
// Returns text such as "(2, 3)".
std::string to_text(Dimensions dimensions);
// Returns "an array whose elements are not dense", followed by the details and the way out.
std::string describe_gaps(Dimensions shape, Dimensions strides);

// Returns the address of the view's first element as a kernel's argument, without any check.
Argument argument_for(const StridedView& view);

// Asks the driver where the memory of a __cuda_array_interface__ lies. An empty array may have no address,
// and then counts as being on the default device.
Residence residence_at(CUdeviceptr address);
// Views an array whose first element is at `address`, in memory that `owner` keeps valid.
StridedView view_at(CUdeviceptr address, Layout layout, Residence residence, Owner owner);

}  // namespace tenure::detail
