#include "tenure/tensor_map.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "driver/context_state.hpp"
#include "lifetime/indirect_uses.hpp"
#include "memory/buffer.hpp"

namespace tenure {

using namespace detail;

namespace {

using Code = DataType::Code;

constexpr std::size_t kMaxRank = 5;
constexpr unsigned kMaxBox = 256;
constexpr CUdeviceptr kAlignment = 16;

// In the order of TensorMapDataType.
constexpr std::array<DataType, 13> kTypes{{{Code::unsigned_integer, 8},
                                           {Code::unsigned_integer, 16},
                                           {Code::unsigned_integer, 32},
                                           {Code::signed_integer, 32},
                                           {Code::unsigned_integer, 64},
                                           {Code::signed_integer, 64},
                                           {Code::floating, 16},
                                           {Code::floating, 32},
                                           {Code::floating, 64},
                                           {Code::bfloat, 16},
                                           {Code::floating, 32},
                                           {Code::floating, 32},
                                           {Code::floating, 32}}};

// A view, since work that is given it reads and writes the memory, and an export has to follow that. Never
// changed once it has a handle, so a launch needs no lock to read it.
class TensorMap final : public Resource {
 public:
  TensorMap(int device, std::size_t span, const StridedView& view)
      : Resource(nullptr, Release::view), device(device), span(span) {
    keep(acquire<BufferImpl>(view.buffer())->whole());
  }
  const char* kind() const noexcept override { return "TensorMapDescriptor"; }

  const int device;
  const std::size_t span;  // The bytes from its address to the end of its last element.
  CUtensorMap map{};
};

void* checked_address(const StridedView& view) {
  const CUdeviceptr address = acquire<BufferImpl>(view.buffer())->address + view.layout().offset;
  if (!view.residence().is_device_accessible())
    throw std::invalid_argument("a tensor map needs memory that the device can reach");
  if (address % kAlignment != 0) {
    throw std::invalid_argument(
        cat("a tensor map's address must be a multiple of ", kAlignment, ", got ", hex(address)));
  }
  return reinterpret_cast<void*>(address);
}

int device_of(const StridedView& view, int otherwise) {
  return view.residence().kind == Residence::Kind::device ? view.residence().device_id : otherwise;
}

std::size_t span_of(const StridedView& view) { return view.buffer().size() - view.layout().offset; }

CUtensorMapDataType data_type(const StridedView& view, std::optional<TensorMapDataType> wanted) {
  const std::size_t index =
      wanted ? static_cast<std::size_t>(*wanted) : std::ranges::find(kTypes, view.type()) - kTypes.begin();
  if (index >= kTypes.size()) {
    throw std::invalid_argument(
        "tensor maps have no such type of element; give a data_type of the same size, such as an unsigned "
        "one");
  }
  if (kTypes[index].size() != view.type().size() && view.type().size() != 1) {
    throw std::invalid_argument(cat("data_type has ", kTypes[index].size(),
                                    " bytes, but the view's elements have ", view.type().size()));
  }
  return static_cast<CUtensorMapDataType>(index);
}

// The driver's order, the innermost dimension first.
struct Geometry {
  std::array<cuuint64_t, kMaxRank> extents{}, strides{};
  std::array<cuuint32_t, kMaxRank> box{}, steps{};

  Geometry(const StridedView& view, const TensorMapDescriptorOptions& options, std::size_t element_size) {
    const std::size_t rank = view.shape().size();
    if (rank < 1 || rank > kMaxRank)
      throw std::invalid_argument(cat("a tensor map has 1 to 5 dimensions, not ", rank));
    if (options.box_dim.size() != rank ||
        (!options.element_strides.empty() && options.element_strides.size() != rank))
      throw std::invalid_argument(
          cat("box_dim and element_strides need an entry for each of ", rank, " dimensions"));
    if (view.shape().back() > 1 && view.strides().back() != 1)
      throw std::invalid_argument("a tensor map's last dimension must be contiguous");

    for (std::size_t index = 0; index < rank; ++index) {
      const std::size_t axis = rank - 1 - index;
      box[index] = options.box_dim[axis];
      if (box[index] < 1 || box[index] > kMaxBox)
        throw std::invalid_argument(
            cat("box_dim[", axis, "] must be from 1 to ", kMaxBox, ", got ", box[index]));
      if (view.strides()[axis] < 0) throw std::invalid_argument("a tensor map's strides cannot be negative");
      extents[index] = view.shape()[axis];
      steps[index] = options.element_strides.empty() ? 1 : options.element_strides[axis];
      if (index > 0) strides[index - 1] = view.strides()[axis] * view.type().size();
    }
    // The rows of a view of bytes are read as wider elements, so that the map never reaches past the view.
    const std::size_t row_size = extents[0] * view.type().size();
    if (row_size % element_size != 0) {
      throw std::invalid_argument(
          cat("a row of ", row_size, " bytes does not divide into elements of ", element_size, " bytes"));
    }
    extents[0] = row_size / element_size;
  }
};

}  // namespace

TensorMapDescriptor::TensorMapDescriptor(const StridedView& view, const TensorMapDescriptorOptions& options) {
  void* address = checked_address(view);
  const CUtensorMapDataType type = data_type(view, options.data_type);
  const Geometry geometry(view, options, kTypes[type].size());
  auto record = make<TensorMap>(device_of(view, ContextState::default_device()), span_of(view), view);
  {
    const DriverScope scope(&ContextState::on_device(record->device));
    const CUresult code = cu::TensorMapEncodeTiled.attempt(
        &record->map, type, view.shape().size(), address, geometry.extents.data(), geometry.strides.data(),
        geometry.box.data(), geometry.steps.data(), static_cast<CUtensorMapInterleave>(options.interleave),
        static_cast<CUtensorMapSwizzle>(options.swizzle),
        static_cast<CUtensorMapL2promotion>(options.l2_promotion),
        static_cast<CUtensorMapFloatOOBfill>(options.oob_fill));
    if (code == CUDA_ERROR_INVALID_VALUE) {
      throw_cuda_error(
          code, cu::TensorMapEncodeTiled.name(),
          "check that the strides and a row of the box are multiples of 16 bytes, that such a row "
          "fits the swizzle, that element_strides are from 1 to 8, and that the view is not empty");
    }
    cu::TensorMapEncodeTiled.check(code);
  }
  IndirectUses::watch(*record);
  Access::adopt(*this, std::move(record));
}

Device TensorMapDescriptor::device() const { return Device(peek<TensorMap>(*this).device); }

void TensorMapDescriptor::replace_address(const StridedView& view) {
  const auto old = acquire<TensorMap>(*this);
  void* address = checked_address(view);
  if (const int device = device_of(view, old->device); device != old->device)
    throw std::invalid_argument(
        cat("the map is for device ", old->device, ", but the memory is on device ", device));
  if (span_of(view) < old->span) {
    throw std::invalid_argument(
        cat("the map covers ", old->span, " bytes, but the new memory has only ", span_of(view)));
  }
  auto record = make<TensorMap>(old->device, old->span, view);
  IndirectUses::watch(*record);
  record->map = old->map;
  {
    const DriverScope scope(&ContextState::on_device(old->device));
    cu::TensorMapReplaceAddress(&record->map, address);
  }
  Access::adopt(*this, std::move(record));
}

Argument TensorMapDescriptor::as_argument() const {
  auto& record = peek<TensorMap>(*this);
  Argument argument = Argument::from_bytes(&record.map, sizeof(record.map));
  argument.resource = &record;
  return argument;
}

}  // namespace tenure
