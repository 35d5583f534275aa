#include "texture/array.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "memory/budgets.hpp"
#include "memory/buffer.hpp"
#include "memory/cache.hpp"
#include "memory/ledger.hpp"
#include "memory/pressure.hpp"
#include "stream/stream.hpp"

namespace tenure {

using namespace detail;

namespace {

struct Format {
  CUarray_format native;
  std::size_t bytes;
};
// In the order of ArrayFormat.
constexpr std::array<Format, 8> kFormats{{{CU_AD_FORMAT_UNSIGNED_INT8, 1},
                                          {CU_AD_FORMAT_UNSIGNED_INT16, 2},
                                          {CU_AD_FORMAT_UNSIGNED_INT32, 4},
                                          {CU_AD_FORMAT_SIGNED_INT8, 1},
                                          {CU_AD_FORMAT_SIGNED_INT16, 2},
                                          {CU_AD_FORMAT_SIGNED_INT32, 4},
                                          {CU_AD_FORMAT_HALF, 2},
                                          {CU_AD_FORMAT_FLOAT, 4}}};

std::size_t packed_size(const OpaqueArrayOptions& layout) {
  if (layout.shape.empty() || layout.shape.size() > 3)
    throw std::invalid_argument(cat("an array has 1, 2 or 3 dimensions, not ", layout.shape.size()));
  std::size_t size = element_bytes(layout.format, layout.num_channels);
  for (const std::size_t extent : layout.shape) {
    if (extent == 0) throw std::invalid_argument("each extent of an array must be at least 1");
    if (__builtin_mul_overflow(size, extent, &size))
      throw std::overflow_error("the array's size is too large");
  }
  return size;
}

std::size_t extent(const OpaqueArrayOptions& layout, std::size_t axis, std::size_t absent) {
  return axis < layout.shape.size() ? layout.shape[axis] : absent;
}

// The driver lays an array out in tiles of 64 bytes by 8 rows, and does not say what that comes to.
std::size_t tiled_size(const OpaqueArrayOptions& layout, std::size_t packed) {
  const std::size_t row = layout.shape[0] * element_bytes(layout.format, layout.num_channels);
  const std::size_t rows = (extent(layout, 1, 1) + 7) / 8 * 8;
  return std::max(packed, (row + 63) / 64 * 64 * rows * extent(layout, 2, 1));
}

// An array that has memory of its own.
class Allocation : public ArrayImpl {
 public:
  Allocation(ContextState& context, OpaqueArrayOptions layout)
      : ArrayImpl(context, std::move(layout), Release::driver) {}
  std::size_t bytes() const noexcept override { return size; }
  Footprint footprint() const noexcept override {
    return {release_policy() == Release::stalling ? tiled_size(layout, size) : 0};
  }

 protected:
  void allocate(const DriverFunction& function,
                FunctionRef<CUresult(const CUDA_ARRAY3D_DESCRIPTOR&)> create) {
    const CUDA_ARRAY3D_DESCRIPTOR descriptor{
        .Width = layout.shape[0],
        .Height = extent(layout, 1, 0),
        .Depth = extent(layout, 2, 0),
        .Format = native_format(layout.format),
        .NumChannels = layout.num_channels,
        .Flags = layout.is_surface_load_store ? CUDA_ARRAY3D_SURFACE_LDST : 0U};
    wait_for_parked_budget();
    Cache::stalling().trim();
    allocate_patiently({function, *context(), size}, [&] {
      const DriverScope scope(context());
      const CUresult code = create(descriptor);
      if (code != CUDA_ERROR_INVALID_VALUE) return function.check(code);
      throw_cuda_error(
          code, function.name(),
          cat("an array of ", name(), " is beyond the device's limits for textures or surfaces"));
    });
    set_release_policy(Release::stalling);
    Ledger::note_allocated(*this);
  }
};

class Plain final : public Allocation {
 public:
  using Allocation::Allocation;
  const char* kind() const noexcept override { return "OpaqueArray"; }

  void create() {
    allocate(cu::Array3DCreate,
             [&](const auto& descriptor) { return cu::Array3DCreate.attempt(&array, &descriptor); });
  }

 private:
  void release() override {
    if (array != nullptr) cu::ArrayDestroy(array);
  }
};

class Mipmap final : public Allocation {
 public:
  Mipmap(ContextState& context, OpaqueArrayOptions layout, unsigned levels)
      : Allocation(context, std::move(layout)), levels(levels) {}
  const char* kind() const noexcept override { return "MipmappedArray"; }

  void create() {
    allocate(cu::MipmappedArrayCreate, [&](const auto& descriptor) {
      return cu::MipmappedArrayCreate.attempt(&mipmap, &descriptor, levels);
    });
  }

  const unsigned levels;

 private:
  void release() override {
    if (mipmap != nullptr) cu::MipmappedArrayDestroy(mipmap);
  }
};

class Level final : public ArrayImpl {
 public:
  Level(Mipmap& whole, OpaqueArrayOptions layout)
      : ArrayImpl(*whole.context(), std::move(layout), Release::view) {
    keep(whole);
  }
  const char* kind() const noexcept override { return "OpaqueArray"; }
};

enum class Direction : std::uint8_t { into_array, out_of_array };

void copy(const OpaqueArray& handle, const Buffer& other, const Stream& stream, Direction direction) {
  const auto array = acquire<ArrayImpl>(handle);
  const auto buffer = acquire<BufferImpl>(other);
  if (buffer->size < array->size) {
    throw std::invalid_argument(
        cat("the array has ", array->size, " bytes, but the other side of the copy has only ", buffer->size));
  }
  if (!array->context()->alive()) array->context()->throw_lost();

  CUDA_MEMCPY3D copy{};
  copy.Height = extent(array->layout, 1, 1);
  copy.Depth = extent(array->layout, 2, 1);
  copy.WidthInBytes = array->size / copy.Height / copy.Depth;
  if (direction == Direction::into_array) {
    copy.srcMemoryType = CU_MEMORYTYPE_UNIFIED;
    copy.srcDevice = buffer->address;
    copy.srcPitch = copy.WidthInBytes;
    copy.srcHeight = copy.Height;
    copy.dstMemoryType = CU_MEMORYTYPE_ARRAY;
    copy.dstArray = array->array;
  } else {
    copy.srcMemoryType = CU_MEMORYTYPE_ARRAY;
    copy.srcArray = array->array;
    copy.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
    copy.dstDevice = buffer->address;
    copy.dstPitch = copy.WidthInBytes;
    copy.dstHeight = copy.Height;
  }
  const std::array<Resource*, 2> uses{array.get(), buffer.get()};
  submit(stream, {op::ArrayCopy{&copy}, uses});
}

}  // namespace

CUarray_format detail::native_format(ArrayFormat format) {
  return kFormats.at(static_cast<std::size_t>(format)).native;
}

std::size_t detail::element_bytes(ArrayFormat format, std::size_t num_channels) {
  if (num_channels != 1 && num_channels != 2 && num_channels != 4)
    throw std::invalid_argument(cat("num_channels must be 1, 2 or 4, got ", num_channels));
  return kFormats.at(static_cast<std::size_t>(format)).bytes * num_channels;
}

ArrayImpl::ArrayImpl(ContextState& context, OpaqueArrayOptions layout, Release release)
    : Resource(&context, release), layout(std::move(layout)), size(packed_size(this->layout)) {}

std::string ArrayImpl::name() const {
  std::string text;
  for (const std::size_t extent : layout.shape) text += cat(text.empty() ? "" : " x ", extent);
  return text;
}

OpaqueArray Device::create_opaque_array(const OpaqueArrayOptions& options) const {
  auto array = make<Plain>(ContextState::on_device(id_), options);
  array->create();
  return to_handle<OpaqueArray>(std::move(array));
}

MipmappedArray Device::create_mipmapped_array(const MipmappedArrayOptions& options) const {
  if (options.num_levels == 0) throw std::invalid_argument("num_levels must be at least 1");
  auto array = make<Mipmap>(
      ContextState::on_device(id_),
      OpaqueArrayOptions{options.shape, options.format, options.num_channels, options.is_surface_load_store},
      options.num_levels);
  array->create();
  return to_handle<MipmappedArray>(std::move(array));
}

std::vector<std::size_t> ArrayBase::shape() const { return peek<ArrayImpl>(*this).layout.shape; }
ArrayFormat ArrayBase::format() const { return peek<ArrayImpl>(*this).layout.format; }
unsigned ArrayBase::num_channels() const { return peek<ArrayImpl>(*this).layout.num_channels; }
bool ArrayBase::is_surface_load_store() const { return peek<ArrayImpl>(*this).layout.is_surface_load_store; }
Device ArrayBase::device() const { return Device(peek<ArrayImpl>(*this).context()->device()); }
bool ArrayBase::operator==(const ArrayBase& other) const {
  return Access::record(*this) == Access::record(other);
}

CUarray OpaqueArray::handle() const { return acquire<ArrayImpl>(*this)->array; }
std::size_t OpaqueArray::element_bytes() const { return detail::element_bytes(format(), num_channels()); }
std::size_t OpaqueArray::size_bytes() const { return peek<ArrayImpl>(*this).size; }

void OpaqueArray::copy_from(const Buffer& source, const Stream& stream) const {
  copy(*this, source, stream, Direction::into_array);
}

void OpaqueArray::copy_to(const Buffer& destination, const Stream& stream) const {
  copy(*this, destination, stream, Direction::out_of_array);
}

CUmipmappedArray MipmappedArray::handle() const { return acquire<Mipmap>(*this)->mipmap; }
unsigned MipmappedArray::num_levels() const { return peek<Mipmap>(*this).levels; }

OpaqueArray MipmappedArray::get_level(std::size_t level) const {
  const auto whole = acquire<Mipmap>(*this);
  if (level >= whole->levels)
    throw std::invalid_argument(cat("there is no level ", level, ": the array has ", whole->levels));
  CUarray array = nullptr;
  {
    const DriverScope scope(whole->context());
    cu::MipmappedArrayGetLevel(&array, whole->mipmap, level);
  }
  OpaqueArrayOptions layout = whole->layout;
  for (std::size_t& extent : layout.shape) extent = std::max<std::size_t>(extent >> level, 1);
  auto view = make<Level>(*whole, std::move(layout));
  view->array = array;
  return to_handle<OpaqueArray>(std::move(view));
}

}  // namespace tenure
