#pragma once

#include "driver/context_state.hpp"
#include "lifetime/access.hpp"
#include "tenure/array.hpp"

namespace tenure::detail {

CUarray_format native_format(ArrayFormat format);
// Throws unless there are 1, 2 or 4 channels.
std::size_t element_bytes(ArrayFormat format, std::size_t num_channels);

// An array, a mipmapped array, or one of its levels.
class ArrayImpl : public Resource {
 public:
  std::string name() const override;

  const OpaqueArrayOptions layout;
  const std::size_t size;  // Of one level's elements, packed.
  // One of these two.
  CUarray array = nullptr;
  CUmipmappedArray mipmap = nullptr;

 protected:
  ArrayImpl(ContextState& context, OpaqueArrayOptions layout, Release release);
};

}  // namespace tenure::detail
