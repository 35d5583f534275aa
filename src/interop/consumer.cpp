#include "interop/consumer.hpp"

#include <array>

#include "interop/export_record.hpp"

namespace tenure::detail {
namespace {

bool is_capturing(const StreamImpl& stream) {
  const DriverScope scope(stream.context());
  return stream.timeline().is_capturing();
}

}  // namespace

StreamImpl& ArrayConsumer::target() {
  if (!target_) target_ = StreamImpl::resolve(*stream_);
  return *target_;
}

ContextState* ArrayConsumer::context() { return has_stream() ? target().context() : ContextState::current(); }

std::optional<int> ArrayConsumer::device() {
  const ContextState* known = context();
  return known != nullptr ? std::optional(known->device()) : std::nullopt;
}

bool ArrayConsumer::can_reach(const StridedView& view) {
  // The type stays zero for pageable memory, which only some systems let kernels reach.
  unsigned type = 0;
  CUdeviceptr mapped = 0;
  unsigned long long access = 0;
  std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                   CU_POINTER_ATTRIBUTE_ACCESS_FLAGS};
  std::array<void*, 3> values{&type, &mapped, &access};
  const bool on_device = view.residence().kind == Residence::Kind::device;
  ContextState* const known = context();
  const DriverScope scope(known != nullptr ? known : &ContextState::any());
  cu::PointerGetAttributes(on_device ? 3 : 2, names.data(), values.data(), view.address());
  return type != 0 && mapped == view.address() && (!on_device || access != CU_MEM_ACCESS_FLAGS_PROT_NONE);
}

bool ArrayConsumer::may_borrow(CUstream producer) {
  const StreamImpl& stream = target();
  return stream.has_handle(producer) && stream.context()->alive() && !stream.timeline().is_capturing();
}

void ArrayConsumer::wait_for(CUstream producer, int device) {
  const auto source = named_stream(producer, device);
  if (source->id() == target().id() && source->context() == target().context()) return;
  const bool is_legacy = source->has_handle(CU_STREAM_LEGACY);
  // A capture can wait for nothing outside it.
  if (is_capturing(target()) && (is_legacy || !is_capturing(*source))) return;
  if (is_legacy && is_capturing(*source)) {
    throw Error(
        "cannot wait for an array's producer on the legacy default stream while a blocking stream is "
        "capturing");
  }
  stream_->wait(alias_of(*source));
}

std::optional<CUstream> ArrayConsumer::handle_for_producer() {
  CUstream handle = target().expose();
  return is_capturing(target()) ? std::nullopt : std::optional(handle);
}

}  // namespace tenure::detail
