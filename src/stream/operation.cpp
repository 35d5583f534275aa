// The driver's call for each kind of operation.
#include "stream/operation.hpp"

#include <algorithm>
#include <array>

namespace tenure::detail {
namespace {

void issue(const op::Nothing& /*nothing*/, CUstream /*stream*/) {}

void issue(const op::Launch& launch, CUstream stream) {
  CUlaunchConfig config = *launch.config;
  config.hStream = stream;
  cu::LaunchKernelEx(&config, launch.function, launch.arguments.data(), nullptr);
}

void issue(const op::Copy& copy, CUstream stream) { cu::MemcpyAsync(copy.to, copy.from, copy.size, stream); }

void issue(const op::ArrayCopy& copy, CUstream stream) { cu::Memcpy3DAsync(copy.description, stream); }

void issue(const op::BatchCopy& batch, CUstream stream) {
  const auto& [attributes, firsts] = batch.attributes;
  if (batch.sizes.empty()) return;
  if (cu::MemcpyBatchAsync.available()) {
    return cu::MemcpyBatchAsync(batch.to, batch.from, batch.sizes.data(), batch.sizes.size(),
                                attributes.data(), firsts.data(), attributes.size(), stream);
  }
  // Every other attribute is only a hint.
  if (std::ranges::count(attributes, CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL,
                         &CUmemcpyAttributes::srcAccessOrder) > 0)
    throw Error("reading a copy's source during the call needs a CUDA 13 driver");
  for (std::size_t part = 0; part < batch.sizes.size(); ++part)
    cu::MemcpyAsync(batch.to[part], batch.from[part], batch.sizes[part], stream);
}

void issue(const op::Fill& fill, CUstream stream) {
  if (fill.width == 1) cu::MemsetD8Async(fill.to, fill.value, fill.count, stream);
  if (fill.width == 2) cu::MemsetD16Async(fill.to, fill.value, fill.count, stream);
  if (fill.width == 4) cu::MemsetD32Async(fill.to, fill.value, fill.count, stream);
}

void issue(const op::Migrate& migrate, CUstream stream) {
  const auto& [places, firsts] = migrate.destinations;
  const std::size_t count = migrate.sizes.size();
  if (count == 0) return;
  if (places.empty())
    return cu::MemDiscardBatchAsync(migrate.addresses, migrate.sizes.data(), count, 0, stream);
  if (migrate.discard || (count > 1 && stream != CU_STREAM_LEGACY && cu::MemPrefetchBatchAsync.available())) {
    auto& batch = migrate.discard ? cu::MemDiscardAndPrefetchBatchAsync : cu::MemPrefetchBatchAsync;
    return batch(migrate.addresses, migrate.sizes.data(), count, places.data(), firsts.data(), places.size(),
                 0, stream);
  }
  for (std::size_t part = 0; part < count; ++part) {
    const auto run = std::ranges::upper_bound(firsts, part) - firsts.begin() - 1;
    cu::MemPrefetchAsync(migrate.addresses[part], migrate.sizes[part], places[run], 0, stream);
  }
}

void issue(const op::HostCall& call, CUstream stream) {
  cu::LaunchHostFunc(stream, call.function, call.data);
}

void issue(const op::GraphLaunch& launch, CUstream stream) {
  const std::lock_guard lock(launch.graph->mutex);
  cu::GraphLaunch(launch.graph->handle, stream);
  launch.graph->was_launched = true;
}

void issue(const op::GraphUpload& upload, CUstream stream) {
  const std::lock_guard lock(upload.graph->mutex);
  cu::GraphUpload(upload.graph->handle, stream);
}

void issue(const op::Record& record, CUstream stream) { cu::EventRecord(record.event, stream); }

void issue(const op::Wait& wait, CUstream stream) {
  cu::StreamWaitEvent(stream, wait.event, CU_EVENT_WAIT_DEFAULT);
}

void issue(const op::JoiningWait& wait, CUstream stream) { issue(op::Wait{wait.event}, stream); }

void issue(const op::WaitForWork& wait, CUstream stream) {
  *wait.progress = wait.work.timeline->make_stream_wait(stream, wait.work.number);
}

void issue(const op::Allocate& allocate, CUstream stream) {
  CUdeviceptr address = 0;
  cu::MemAllocFromPoolAsync(&address, allocate.size, allocate.pool, stream);
  *allocate.address = address;
}

void issue(const op::Free& free, CUstream stream) { cu::MemFreeAsync(free.address, stream); }

void issue(const op::GraphAllocate& allocate, CUstream stream) {
  CUdeviceptr address = 0;
  cu::MemAllocAsync(&address, allocate.size, stream);
  *allocate.address = address;
}

void issue(const op::GraphFree& free, CUstream stream) { cu::MemFreeAsync(free.address, stream); }

void issue(op::MapGraphics map, CUstream stream) { cu::GraphicsMapResources(1, &map.resource, stream); }

// An earlier call that has failed may have unmapped it all the same.
void issue(op::UnmapGraphics unmap, CUstream stream) {
  const CUresult code = cu::GraphicsUnmapResources.attempt(1, &unmap.resource, stream);
  if (code != CUDA_ERROR_NOT_MAPPED) cu::GraphicsUnmapResources.check(code);
}

}  // namespace

const OperationRules& Operation::rules() const noexcept {
  static constexpr auto kByIndex = []<class... Kinds>(std::type_identity<std::variant<Kinds...>>) {
    return std::array{Kinds::kRules...};
  }(std::type_identity<What>());
  return kByIndex[what.index()];
}

void Operation::issue(ContextState& context, CUstream stream) const {
  const auto call = [&] { std::visit([stream](const auto& kind) { detail::issue(kind, stream); }, what); };
  try {
    call();
  } catch (const CudaError& error) {
    const auto code = static_cast<CUresult>(error.code());
    if (code == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) throw_capture_invalidated(error.call().c_str());
    if (!context.may_have_to_be_current(code)) throw;
    const DriverScope scope(&context);
    call();
  }
}

}  // namespace tenure::detail
