#include "texture/texture.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "lifetime/indirect_uses.hpp"
#include "memory/buffer.hpp"
#include "stream/stream.hpp"
#include "texture/array.hpp"

namespace tenure {

using namespace detail;

namespace {

using Kind = ResourceDescriptor::Kind;

class Texture final : public Bindless {
 public:
  Texture(ContextState& context, Resource& memory) : Bindless(context, memory) {}
  const char* kind() const noexcept override { return "TextureObject"; }

 private:
  void release() override {
    if (handle != 0) cu::TexObjectDestroy(handle);
  }
};

class Surface final : public Bindless {
 public:
  Surface(ContextState& context, Resource& memory) : Bindless(context, memory) {}
  const char* kind() const noexcept override { return "SurfaceObject"; }

 private:
  void release() override {
    if (handle != 0) cu::SurfObjectDestroy(handle);
  }
};

ArrayImpl& array_on(const Device& device, Resource& memory) {
  auto& array = static_cast<ArrayImpl&>(memory);
  if (array.context()->device() != device.device_id()) {
    throw std::invalid_argument(
        cat("the array is on device ", array.context()->device(), ", not on device ", device.device_id()));
  }
  if (!array.context()->alive()) array.context()->throw_lost();
  return array;
}

// The driver's own refusal does not say what is wrong.
void require_aligned(const char* what, std::uint64_t value, int alignment) {
  if (value % alignment == 0) return;
  throw_cuda_error(CUDA_ERROR_INVALID_VALUE, cu::TexObjectCreate.name(),
                   cat("a texture's ", what, " must be a multiple of ", alignment, " on this device"));
}

CUdeviceptr address_on(const Device& device, Resource& memory) {
  const CUdeviceptr address = static_cast<BufferImpl&>(memory).address;
  require_aligned("address", address, device.properties().texture_alignment());
  return address;
}

CUDA_RESOURCE_DESC to_native(const Device& device, const ResourceDescriptor& resource, Resource& memory) {
  CUDA_RESOURCE_DESC native{};
  switch (resource.kind()) {
    case Kind::array:
      native.resType = CU_RESOURCE_TYPE_ARRAY;
      native.res.array.hArray = array_on(device, memory).array;
      break;
    case Kind::mipmapped_array:
      native.resType = CU_RESOURCE_TYPE_MIPMAPPED_ARRAY;
      native.res.mipmap.hMipmappedArray = array_on(device, memory).mipmap;
      break;
    case Kind::linear:
      native.resType = CU_RESOURCE_TYPE_LINEAR;
      native.res.linear = {address_on(device, memory), native_format(*resource.format()),
                           *resource.num_channels(), *resource.size_bytes()};
      break;
    case Kind::pitch2d:
      require_aligned("pitch", *resource.pitch_bytes(), device.properties().texture_pitch_alignment());
      native.resType = CU_RESOURCE_TYPE_PITCH2D;
      native.res.pitch2D = {address_on(device, memory), native_format(*resource.format()),
                            *resource.num_channels(),   *resource.width(),
                            *resource.height(),         *resource.pitch_bytes()};
      break;
  }
  return native;
}

// Our modes have the driver's numbers.
CUDA_TEXTURE_DESC to_native(const TextureObjectOptions& options) {
  CUDA_TEXTURE_DESC native{};
  std::ranges::transform(options.address_mode, native.addressMode,
                         [](AddressMode mode) { return static_cast<CUaddress_mode>(mode); });
  native.filterMode = static_cast<CUfilter_mode>(options.filter_mode);
  native.flags = (options.read_mode == ReadMode::element_type ? CU_TRSF_READ_AS_INTEGER : 0) |
                 (options.normalized_coords ? CU_TRSF_NORMALIZED_COORDINATES : 0) |
                 (options.srgb ? CU_TRSF_SRGB : 0) |
                 (options.disable_trilinear_optimization ? CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION : 0) |
                 (options.seamless_cubemap ? CU_TRSF_SEAMLESS_CUBEMAP : 0);
  native.maxAnisotropy = options.max_anisotropy;
  native.mipmapFilterMode = static_cast<CUfilter_mode>(options.mipmap_filter_mode);
  native.mipmapLevelBias = options.mipmap_level_bias;
  native.minMipmapLevelClamp = options.min_mipmap_level_clamp;
  native.maxMipmapLevelClamp = options.max_mipmap_level_clamp;
  std::ranges::copy(options.border_color, native.borderColor);
  return native;
}

}  // namespace

void Bindless::set_arguments(Owner arguments) {
  const auto foreign = make<Foreign>("arguments", std::move(arguments));
  keep(*foreign);
  arguments_ = foreign.get();
}

TextureObject Device::create_texture_object(const ResourceDescriptor& resource) const {
  return create_texture_object(resource, {});
}

TextureObject Device::create_texture_object(const ResourceDescriptor& resource,
                                            const TextureObjectOptions& options) const {
  const auto memory = acquire<Resource>(resource.source());
  const CUDA_RESOURCE_DESC source = to_native(*this, resource, *memory);
  const CUDA_TEXTURE_DESC sampling = to_native(options);
  auto texture = make<Texture>(ContextState::on_device(id_), *memory);
  if (dynamic_cast<const BufferImpl*>(&*memory) != nullptr) IndirectUses::watch(*texture);
  {
    const DriverScope scope(texture->context());
    cu::TexObjectCreate(&texture->handle, &source, &sampling, nullptr);
  }
  return to_handle<TextureObject>(std::move(texture));
}

SurfaceObject Device::create_surface_object(const ResourceDescriptor& resource) const {
  const auto memory = acquire<Resource>(resource.source());
  if (resource.kind() != Kind::array || !array_on(*this, *memory).layout.is_surface_load_store) {
    throw std::invalid_argument(
        "a surface needs an OpaqueArray, or a mipmap's level, that was created with is_surface_load_store");
  }
  const CUDA_RESOURCE_DESC source = to_native(*this, resource, *memory);
  auto surface = make<Surface>(ContextState::on_device(id_), *memory);
  {
    const DriverScope scope(surface->context());
    cu::SurfObjectCreate(&surface->handle, &source);
  }
  return to_handle<SurfaceObject>(std::move(surface));
}

unsigned long long BindlessObject::handle() const { return acquire<Bindless>(*this)->handle; }
Device BindlessObject::device() const { return Device(peek<Bindless>(*this).context()->device()); }

void BindlessObject::record_use(const Stream& stream) const {
  record_unseen_use(*StreamImpl::resolve(stream), peek<Bindless>(*this));
}

Argument BindlessObject::as_argument() const {
  auto& object = peek<Bindless>(*this);
  // As an address, so that it is never converted to a float or a narrower integer.
  Argument argument(reinterpret_cast<const void*>(object.handle));
  argument.resource = &object;
  return argument;
}

bool BindlessObject::operator==(const BindlessObject& other) const {
  return Access::record(*this) == Access::record(other);
}

}  // namespace tenure
