#include "driver/memory/array.hpp"

#include <algorithm>
#include <bit>

#include "driver/graph/capture.hpp"
#include "driver/queue/context.hpp"

namespace sim {
namespace {

constexpr unsigned stacked = CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP;

void check_descriptor(const CUDA_ARRAY3D_DESCRIPTOR& d) {
  element_size(d.Format, d.NumChannels);
  require(!(d.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)),
          "the simulator has no sparse arrays", CUDA_ERROR_NOT_SUPPORTED);
  const bool layered = d.Flags & CUDA_ARRAY3D_LAYERED;
  require(d.Width > 0 && (d.Flags & stacked ? d.Depth > 0 : d.Height > 0 || d.Depth == 0),
          "an extent is missing");
  if (d.Flags & CUDA_ARRAY3D_CUBEMAP) {
    require(d.Width == d.Height && (layered ? d.Depth % 6 == 0 : d.Depth == 6),
            "a cube has six square faces");
  }
  const bool fits = d.Flags & stacked ? std::max(d.Width, d.Height) <= 32768 && d.Depth <= 2048
                    : d.Depth         ? std::max({d.Width, d.Height, d.Depth}) <= 16384
                                      : d.Width <= 131072 && d.Height <= 65536;
  require(fits, "an extent is beyond the device's limit");
}

std::shared_ptr<Array> create_array(const CUDA_ARRAY3D_DESCRIPTOR& descriptor) {
  const auto context = working_context();
  check_descriptor(descriptor);
  forbid_unless_relaxed();
  auto array = std::make_shared<Array>();
  array->descriptor = descriptor;
  array->owner = &context->root();
  const std::size_t size = array->pitch() * array->rows() * std::max<std::size_t>(descriptor.Depth, 1);
  array->memory = allocate(*context, Allocation::Origin::array, size);
  publish(array);
  return array;
}

void destroy_after_stall(const Object& object) {
  Device& device = object.owner->device;
  device.check();
  forbid_unless_relaxed();
  stall_and_observe(device);
  close_handle(object.handle);
}

}  // namespace

std::size_t Array::pitch() const {
  return descriptor.Width * element_size(descriptor.Format, descriptor.NumChannels);
}

void MipmappedArray::close() {
  for (const auto& level : levels) close_handle(level->handle);
}

std::size_t element_size(CUarray_format format, unsigned channels) {
  require(channels == 1 || channels == 2 || channels == 4, "there must be 1, 2 or 4 channels");
  switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8: return channels;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF: return 2 * channels;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT: return 4 * channels;
    default:
      // The normalized formats come in threes, of 8 and of 16 bits in turn.
      require(format >= CU_AD_FORMAT_UNORM_INT8X1 && format <= CU_AD_FORMAT_SNORM_INT16X4,
              "the format is unknown, compressed or planar");
      return ((format - CU_AD_FORMAT_UNORM_INT8X1) / 3 % 2 + 1) * channels;
  }
}

}  // namespace sim

using namespace sim;

CUresult cuArray3DCreate(CUarray* handle, const CUDA_ARRAY3D_DESCRIPTOR* descriptor) {
  return api([&] {
    auto& result = arg(handle);
    result = handle_of(*create_array(arg(descriptor)));
  });
}

CUresult cuArrayCreate(CUarray* handle, const CUDA_ARRAY_DESCRIPTOR* descriptor) {
  return api([&] {
    auto& result = arg(handle);
    const CUDA_ARRAY_DESCRIPTOR& flat = arg(descriptor);
    result = handle_of(*create_array({flat.Width, flat.Height, 0, flat.Format, flat.NumChannels}));
  });
}

CUresult cuArray3DGetDescriptor(CUDA_ARRAY3D_DESCRIPTOR* descriptor, CUarray handle) {
  return api([&] { arg(descriptor) = lookup<Array>(handle)->descriptor; });
}

CUresult cuArrayGetDescriptor(CUDA_ARRAY_DESCRIPTOR* descriptor, CUarray handle) {
  return api([&] {
    const CUDA_ARRAY3D_DESCRIPTOR own = lookup<Array>(handle)->descriptor;
    require(own.Depth == 0, "the array has three dimensions");
    arg(descriptor) = {own.Width, own.Height, own.Format, own.NumChannels};
  });
}

CUresult cuArrayDestroy(CUarray handle) {
  return api([&] {
    const auto array = lookup<Array>(handle);
    // A level ends with its mipmapped array.
    if (!array->is_level) destroy_after_stall(*array);
  });
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray* handle, const CUDA_ARRAY3D_DESCRIPTOR* descriptor,
                                unsigned count) {
  return api([&] {
    auto& result = arg(handle);
    CUDA_ARRAY3D_DESCRIPTOR level = arg(descriptor);
    check_descriptor(level);
    const bool solid = !(level.Flags & stacked);
    const unsigned most = std::bit_width(std::max({level.Width, level.Height, solid ? level.Depth : 0}));
    const auto mipmap = std::make_shared<MipmappedArray>();
    mipmap->owner = &working_context()->root();
    const auto halve = [](std::size_t& extent) { extent = extent > 1 ? extent / 2 : extent; };
    try {
      while (mipmap->levels.size() < std::clamp(count, 1U, most)) {
        mipmap->levels.emplace_back(create_array(level))->is_level = true;
        halve(level.Width);
        halve(level.Height);
        if (solid) halve(level.Depth);
      }
    } catch (const Error&) {
      mipmap->close();
      throw;
    }
    result = publish(mipmap);
  });
}

CUresult cuMipmappedArrayGetLevel(CUarray* array, CUmipmappedArray handle, unsigned level) {
  return api([&] {
    const auto mipmap = lookup<MipmappedArray>(handle);
    require(level < mipmap->levels.size(), "there is no such level");
    arg(array) = handle_of(*mipmap->levels[level]);
  });
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray handle) {
  return api([&] { destroy_after_stall(*lookup<MipmappedArray>(handle)); });
}
