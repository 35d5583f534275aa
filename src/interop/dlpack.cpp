#include "interop/dlpack.hpp"

#include <thread>

#include "base/text.hpp"
#include "interop/export.hpp"
#include "interop/export_record.hpp"
#include "lifetime/reaper.hpp"

namespace tenure {

using namespace detail;

namespace {

using Kind = Residence::Kind;

static_assert(int{kDLCPU} == static_cast<int>(Kind::host) && int{kDLCUDA} == static_cast<int>(Kind::device) &&
              int{kDLCUDAHost} == static_cast<int>(Kind::pinned) &&
              int{kDLCUDAManaged} == static_cast<int>(Kind::managed));
static_assert(int{kDLBool} == static_cast<int>(DataType::Code::boolean));

// Holds both the legacy and the versioned form of a tensor. The consumer has the only hold on this export.
class TensorExport final : public Export {
 public:
  TensorExport(BufferImpl& memory, const StridedView& view, Residence residence)
      : Export(memory, "DLPack"), layout_(view.layout()) {
    const DLTensor tensor{
        .data = view.size() > 0 ? reinterpret_cast<void*>(view.address()) : nullptr,
        .device = {static_cast<DLDeviceType>(residence.kind), residence.device_id},
        .ndim = static_cast<std::int32_t>(layout_.shape.size()),
        .dtype = {static_cast<std::uint8_t>(layout_.type.code), layout_.type.bits, layout_.type.lanes},
        .shape = layout_.shape.data(),
        .strides = layout_.strides.data(),
        .byte_offset = 0};
    legacy = {tensor, this, returned<DLManagedTensor>};
    versioned = {{DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
                 this,
                 returned<DLManagedTensorVersioned>,
                 layout_.readonly ? DLPACK_FLAG_BITMASK_READ_ONLY : 0,
                 tensor};
  }

  DLManagedTensor legacy{};
  DLManagedTensorVersioned versioned{};

 private:
  // This is the tensor's deleter. A thread other than the exporter's leaves the release to the reaper: it may
  // be the driver's, running another library's callback, or may hold locks of the consumer's under which it
  // must not wait for the interpreter.
  template <class Managed>
  static void returned(Managed* tensor) noexcept {
    auto self = Hold<TensorExport>::adopt(static_cast<TensorExport*>(tensor->manager_ctx));
    if (self->exporter_ != std::this_thread::get_id()) Reaper::drop_later(std::move(self));
  }

  Layout layout_;
  const std::thread::id exporter_ = std::this_thread::get_id();
};

bool can_pass_as(Residence actual, Residence wanted) {
  if (wanted == actual) return true;
  if (wanted.kind == Kind::host) return actual.is_host_accessible();
  return wanted.kind == Kind::device && actual.is_host_accessible() && actual.is_device_accessible();
}

TensorExport& export_tensor(const StridedView& view, const ExportOptions& options) {
  if (view.type().code == DataType::Code::opaque)
    throw std::invalid_argument(
        "DLPack cannot describe this array's elements; view them as a plain number type");
  const Residence residence = exported_residence(view, options);
  auto tensor = make<TensorExport>(*acquire<BufferImpl>(view.buffer()), view, residence);
  if (options.stream) {
    const auto consumer = named_stream(*options.stream, device_of(residence));
    hand_over(view.buffer(), *consumer);
    // The use ends with the stream's record, which may be a wrapper that nobody else keeps.
    if (consumer->origin == StreamImpl::Origin::borrowed) tensor->keep(*consumer);
  }
  return *tensor.leak();
}

StridedView view_of_tensor(const DLTensor& tensor, std::uint64_t flags, Owner owner) {
  if (tensor.ndim < 0 || (tensor.ndim > 0 && tensor.shape == nullptr))
    throw std::invalid_argument("the DLPack tensor has no valid shape");
  DataType type{static_cast<DataType::Code>(tensor.dtype.code), tensor.dtype.bits, tensor.dtype.lanes};
  if ((flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED) != 0 && type.bits < 8)
    type = DataType::opaque(type.size());
  const Dimensions shape = shape_of(tensor);
  const Dimensions strides = strides_of(tensor);
  return view_at(address_of(tensor),
                 {.type = type,
                  .shape = {shape.begin(), shape.end()},
                  .strides = {strides.begin(), strides.end()},
                  .readonly = (flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0},
                 residence_of(tensor.device.device_type, tensor.device.device_id), std::move(owner));
}

template <class Managed>
StridedView take_over(Managed* tensor) {
  if (tensor == nullptr) throw std::invalid_argument("the DLPack tensor is null");
  return view_of(*tensor, Owner(tensor, call_deleter<Managed>));
}

}  // namespace

Residence detail::residence_of(int device_type, int device_id) {
  if (device_type == kDLCUDA) return {Kind::device, device_id};
  if (device_type == kDLCPU || device_type == kDLCUDAHost || device_type == kDLCUDAManaged)
    return {static_cast<Kind>(device_type)};
  throw std::invalid_argument(cat("DLPack's device type ", device_type, " is neither CUDA nor the host"));
}

Residence detail::exported_residence(const StridedView& view, const ExportOptions& options) {
  const Residence residence = options.residence.value_or(view.residence());
  if (!can_pass_as(view.residence(), residence))
    throw std::invalid_argument(
        "this memory is not on the device that was asked for, and an export makes no copy");
  return residence;
}

StridedView detail::view_of(const DLManagedTensorVersioned& tensor, Owner owner) {
  if (tensor.version.major != DLPACK_MAJOR_VERSION)
    throw std::invalid_argument(
        cat("the tensor is of DLPack version ", tensor.version.major, ", and only version 1 can be read"));
  return view_of_tensor(tensor.dl_tensor, tensor.flags, std::move(owner));
}

StridedView detail::view_of(const DLManagedTensor& tensor, Owner owner) {
  return view_of_tensor(tensor.dl_tensor, 0, std::move(owner));
}

StridedView StridedView::from_dlpack(DLManagedTensorVersioned* tensor) { return take_over(tensor); }
StridedView StridedView::from_dlpack(DLManagedTensor* tensor) { return take_over(tensor); }

DLManagedTensorVersioned* StridedView::to_dlpack(const ExportOptions& options) const {
  return &export_tensor(*this, options).versioned;
}

DLManagedTensor* StridedView::to_legacy_dlpack(const ExportOptions& options) const {
  if (is_readonly())
    throw std::invalid_argument("DLPack before version 1.0 cannot say that an array is read-only");
  return &export_tensor(*this, options).legacy;
}

}  // namespace tenure
