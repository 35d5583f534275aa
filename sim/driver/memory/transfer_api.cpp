#include <cstring>

#include "driver/graph/capture.hpp"
#include "driver/memory/transfer.hpp"
#include "driver/queue/context.hpp"

using namespace sim;

namespace {

// Nothing for the forms without a stream, which use the default one and may wait.
using Async = std::optional<CUstream>;

void wait_for_transfer(Stream& stream) {
  forbid_unless_relaxed();
  synchronize(stream);
}

std::shared_ptr<Stream> stream_for(Async async) {
  auto stream = working_stream(async.value_or(nullptr));
  if (!async) forbid_if_capturing(*stream);
  return stream;
}

// The most pageable memory that the real driver is known to take without waiting for the stream.
constexpr std::size_t staging_bytes = 2 << 20;

enum class Form { synchronous, asynchronous, batched };

bool waits_for_copy(const CopyTask& task, Form form) {
  const CopyTask::Side& from = task.from();
  const CopyTask::Side& to = task.to();
  if (form == Form::synchronous) return from.on_host || to.on_host;
  if (to.pageable || (from.pageable && to.plain_host)) return true;
  return form == Form::asynchronous && from.plain_host && to.plain_host;
}

void submit_copy(Stream& stream, const std::shared_ptr<CopyTask>& task, Form form) {
  if (task->empty()) return;
  if (captures(stream)) return capture_task(stream, task);
  const bool waits = waits_for_copy(*task, form);
  const bool staged = task->from().pageable && !waits;
  if (staged) task->stage_source();
  submit(stream, task);
  if (waits) wait_for_transfer(stream);
  // This wait is an accident of the buffer's size, so the checker takes no order from it.
  if (staged && task->size() > staging_bytes) await(Stamp(stream.clock().own));
}

CUresult copy(const CUDA_MEMCPY3D* params, Async async, const char* name = __builtin_FUNCTION()) {
  const auto body = [&] {
    const auto stream = stream_for(async);
    submit_copy(*stream, std::make_shared<CopyTask>(arg(params), handle_of(*stream->context)),
                async ? Form::asynchronous : Form::synchronous);
  };
  return api(body, name);
}

CUresult copy(const CUDA_MEMCPY2D* flat, Async async, const char* name = __builtin_FUNCTION()) {
  if (!flat) return copy(static_cast<const CUDA_MEMCPY3D*>(nullptr), async, name);
  const CUDA_MEMCPY3D params{.srcXInBytes = flat->srcXInBytes,
                             .srcY = flat->srcY,
                             .srcMemoryType = flat->srcMemoryType,
                             .srcHost = flat->srcHost,
                             .srcDevice = flat->srcDevice,
                             .srcArray = flat->srcArray,
                             .srcPitch = flat->srcPitch,
                             .dstXInBytes = flat->dstXInBytes,
                             .dstY = flat->dstY,
                             .dstMemoryType = flat->dstMemoryType,
                             .dstHost = flat->dstHost,
                             .dstDevice = flat->dstDevice,
                             .dstArray = flat->dstArray,
                             .dstPitch = flat->dstPitch,
                             .WidthInBytes = flat->WidthInBytes,
                             .Height = flat->Height,
                             .Depth = 1};
  return copy(&params, async, name);
}

// The peer form has contexts where the other has reserved fields, and addresses tell us as much.
CUresult copy(const CUDA_MEMCPY3D_PEER* peer, Async async, const char* name = __builtin_FUNCTION()) {
  static_assert(sizeof(CUDA_MEMCPY3D_PEER) == sizeof(CUDA_MEMCPY3D));
  CUDA_MEMCPY3D params{};
  if (peer) std::memcpy(&params, peer, sizeof(params));
  return copy(&params, async, name);
}

struct End {
  CUmemorytype type;
  std::uint64_t address;
};

End host(const void* pointer) { return {CU_MEMORYTYPE_HOST, address_of(pointer)}; }
End device(CUdeviceptr address) { return {CU_MEMORYTYPE_DEVICE, address}; }
End unified(CUdeviceptr address) { return {CU_MEMORYTYPE_UNIFIED, address}; }

CUDA_MEMCPY3D linear(End to, End from, std::size_t size) {
  CUDA_MEMCPY3D params{
      .srcMemoryType = from.type, .dstMemoryType = to.type, .WidthInBytes = size, .Height = 1, .Depth = 1};
  if (from.type == CU_MEMORYTYPE_HOST) {
    params.srcHost = reinterpret_cast<const void*>(from.address);
  } else {
    params.srcDevice = from.address;
  }
  if (to.type == CU_MEMORYTYPE_HOST) {
    params.dstHost = reinterpret_cast<void*>(to.address);
  } else {
    params.dstDevice = to.address;
  }
  return params;
}

CUresult copy(End to, End from, std::size_t size, Async async, const char* name = __builtin_FUNCTION()) {
  const CUDA_MEMCPY3D params = linear(to, from, size);
  return copy(&params, async, name);
}

CUresult fill(CUDA_MEMSET_NODE_PARAMS_v2 params, Async async, const char* name = __builtin_FUNCTION()) {
  const auto body = [&] {
    const auto stream = stream_for(async);
    const InvalidateOnError guard(*stream);
    if (params.width == 0 || params.height == 0) return;
    params.ctx = handle_of(*stream->context);
    submit(*stream, make_fill_task(params, stream->capture != nullptr));
    const auto allocation = allocation_at(params.dst);
    if (!async && allocation && allocation->place != Allocation::Place::device) wait_for_transfer(*stream);
  };
  return api(body, name);
}

}  // namespace

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return copy(unified(to), unified(from), size, {});
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy(unified(to), unified(from), size, stream);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) {
  return copy(device(to), host(from), size, {});
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return copy(device(to), host(from), size, stream);
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) {
  return copy(host(to), device(from), size, {});
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy(host(to), device(from), size, stream);
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return copy(device(to), device(from), size, {});
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy(device(to), device(from), size, stream);
}

CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t size) {
  return copy(device(to), device(from), size, {});
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t size,
                           CUstream stream) {
  return copy(device(to), device(from), size, stream);
}

CUresult cuMemcpy2D(const CUDA_MEMCPY2D* params) { return copy(params, {}); }

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* params, CUstream stream) { return copy(params, stream); }

CUresult cuMemcpy2DUnaligned(const CUDA_MEMCPY2D* params) { return copy(params, {}); }

CUresult cuMemcpy3D(const CUDA_MEMCPY3D* params) { return copy(params, {}); }

CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D* params, CUstream stream) { return copy(params, stream); }

CUresult cuMemcpy3DPeer(const CUDA_MEMCPY3D_PEER* params) { return copy(params, {}); }

CUresult cuMemcpy3DPeerAsync(const CUDA_MEMCPY3D_PEER* params, CUstream stream) {
  return copy(params, stream);
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count) {
  return fill({to, 0, value, 1, count, 1}, {});
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return fill({to, 0, value, 1, count, 1}, stream);
}

CUresult cuMemsetD2D8(CUdeviceptr to, size_t pitch, unsigned char value, size_t width, size_t height) {
  return fill({to, pitch, value, 1, width, height}, {});
}

CUresult cuMemsetD2D8Async(CUdeviceptr to, size_t pitch, unsigned char value, size_t width, size_t height,
                           CUstream stream) {
  return fill({to, pitch, value, 1, width, height}, stream);
}

CUresult cuMemsetD16(CUdeviceptr to, unsigned short value, size_t count) {
  return fill({to, 0, value, 2, count, 1}, {});
}

CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream stream) {
  return fill({to, 0, value, 2, count, 1}, stream);
}

CUresult cuMemsetD2D16(CUdeviceptr to, size_t pitch, unsigned short value, size_t width, size_t height) {
  return fill({to, pitch, value, 2, width, height}, {});
}

CUresult cuMemsetD2D16Async(CUdeviceptr to, size_t pitch, unsigned short value, size_t width, size_t height,
                            CUstream stream) {
  return fill({to, pitch, value, 2, width, height}, stream);
}

CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) {
  return fill({to, 0, value, 4, count, 1}, {});
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return fill({to, 0, value, 4, count, 1}, stream);
}

CUresult cuMemsetD2D32(CUdeviceptr to, size_t pitch, unsigned value, size_t width, size_t height) {
  return fill({to, pitch, value, 4, width, height}, {});
}

CUresult cuMemsetD2D32Async(CUdeviceptr to, size_t pitch, unsigned value, size_t width, size_t height,
                            CUstream stream) {
  return fill({to, pitch, value, 4, width, height}, stream);
}

CUresult cuMemcpyBatchAsync(CUdeviceptr* to, CUdeviceptr* from, size_t* sizes, size_t count,
                            CUmemcpyAttributes* attributes, size_t* firsts, size_t groups, CUstream handle) {
  return api([&] {
    const auto stream = working_stream(handle);
    require(to && from && sizes && count > 0, "the batch is empty");
    check_batch(*stream, count, attributes ? firsts : nullptr, groups);
    std::vector<std::shared_ptr<CopyTask>> tasks;
    for (std::size_t i = 0, group = 0; i < count; ++i) {
      if (group + 1 < groups && firsts[group + 1] == i) ++group;
      const CUmemcpySrcAccessOrder order = attributes[group].srcAccessOrder;
      require(order > 0 && order <= CU_MEMCPY_SRC_ACCESS_ORDER_ANY, "unknown order of access");
      const auto& task = tasks.emplace_back(
          std::make_shared<CopyTask>(linear(unified(to[i]), unified(from[i]), sizes[i]), nullptr));
      require(!task->empty(), "a copy is empty");
      if (order == CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL && task->from().on_host) task->stage_source();
    }
    for (const auto& task : tasks) submit_copy(*stream, task, Form::batched);
  });
}

void sim::check_batch(Stream& stream, std::size_t count, const std::size_t* firsts, std::size_t groups) {
  require(stream.role != Stream::Role::legacy, "a batch cannot go to the legacy stream");
  forbid_if_capturing(stream);
  require(firsts && groups > 0 && firsts[0] == 0 && firsts[groups - 1] < count,
          "the indices don't cover the batch");
  for (std::size_t i = 1; i < groups; ++i) require(firsts[i - 1] < firsts[i], "the indices must rise");
}
