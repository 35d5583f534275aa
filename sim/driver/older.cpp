#include "driver/older.hpp"

#include <cstdio>
#include <cstring>

#include "driver/queue/context.hpp"

namespace sim::older {
namespace {

// The newer structure only adds fields at its end.
class KernelParams {
 public:
  explicit KernelParams(const CUDA_KERNEL_NODE_PARAMS_v1* given) : given_(given) {
    if (given) std::memcpy(&params_, given, sizeof(*given));
  }
  CUDA_KERNEL_NODE_PARAMS* get() { return given_ ? &params_ : nullptr; }

 private:
  bool given_;
  CUDA_KERNEL_NODE_PARAMS params_{};
};

CUmemLocation location_of(CUdevice device) {
  if (device == CU_DEVICE_CPU) return {.type = CU_MEM_LOCATION_TYPE_HOST};
  return {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device};
}

}  // namespace

CUresult cuCtxCreate3(CUcontext* context, CUexecAffinityParam* affinities, int count, unsigned flags,
                      CUdevice device) {
  CUctxCreateParams params{.execAffinityParams = affinities, .numExecAffinityParams = count};
  return cuCtxCreate(context, &params, flags, device);
}

CUresult cuDeviceComputeCapability1(int* major, int* minor, CUdevice device) {
  const CUresult result = cuDeviceGetAttribute(major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  return result ? result : cuDeviceGetAttribute(minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
}

CUresult cuGetProcAddress1(const char* name, void** function, int version, cuuint64_t flags) {
  const CUresult result = cuGetProcAddress(name, function, version, flags, nullptr);
  return result || *function ? result : CUDA_ERROR_NOT_FOUND;
}

CUresult cuGraphAddDependencies1(CUgraph graph, const CUgraphNode* from, const CUgraphNode* to,
                                 size_t count) {
  return cuGraphAddDependencies(graph, from, to, nullptr, count);
}

CUresult cuGraphAddKernelNode1(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies,
                               size_t count, const CUDA_KERNEL_NODE_PARAMS_v1* params) {
  return cuGraphAddKernelNode(node, graph, dependencies, count, KernelParams(params).get());
}

CUresult cuGraphAddNode1(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies, size_t count,
                         CUgraphNodeParams* params) {
  return cuGraphAddNode(node, graph, dependencies, nullptr, count, params);
}

CUresult cuGraphExecKernelNodeSetParams1(CUgraphExec executable, CUgraphNode node,
                                         const CUDA_KERNEL_NODE_PARAMS_v1* params) {
  return cuGraphExecKernelNodeSetParams(executable, node, KernelParams(params).get());
}

CUresult cuGraphExecUpdate1(CUgraphExec executable, CUgraph graph, CUgraphNode* culprit,
                            CUgraphExecUpdateResult* outcome) {
  CUgraphExecUpdateResultInfo info{.result = CU_GRAPH_EXEC_UPDATE_ERROR};
  const CUresult result = cuGraphExecUpdate(executable, graph, &info);
  put_if_asked(culprit, info.errorNode);
  put_if_asked(outcome, info.result);
  return result;
}

CUresult cuGraphGetEdges1(CUgraph graph, CUgraphNode* from, CUgraphNode* to, size_t* count) {
  return cuGraphGetEdges(graph, from, to, nullptr, count);
}

CUresult cuGraphInstantiate1(CUgraphExec* executable, CUgraph graph, CUgraphNode* culprit, char* log,
                             size_t log_size) {
  CUDA_GRAPH_INSTANTIATE_PARAMS params{};
  const CUresult result = cuGraphInstantiateWithParams(executable, graph, &params);
  put_if_asked(culprit, params.hErrNode_out);
  const char* message = "";
  if (result) cuGetErrorString(result, &message);
  if (log) std::snprintf(log, log_size, "%s", message);
  return result;
}

CUresult cuGraphKernelNodeGetParams1(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS_v1* params) {
  CUDA_KERNEL_NODE_PARAMS whole{};
  const CUresult result = cuGraphKernelNodeGetParams(node, params ? &whole : nullptr);
  if (params && !result) std::memcpy(params, &whole, sizeof(*params));
  return result;
}

CUresult cuGraphKernelNodeSetParams1(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS_v1* params) {
  return cuGraphKernelNodeSetParams(node, KernelParams(params).get());
}

CUresult cuGraphNodeGetDependencies1(CUgraphNode node, CUgraphNode* nodes, size_t* count) {
  return cuGraphNodeGetDependencies(node, nodes, nullptr, count);
}

CUresult cuGraphNodeGetDependentNodes1(CUgraphNode node, CUgraphNode* nodes, size_t* count) {
  return cuGraphNodeGetDependentNodes(node, nodes, nullptr, count);
}

CUresult cuGraphRemoveDependencies1(CUgraph graph, const CUgraphNode* from, const CUgraphNode* to,
                                    size_t count) {
  return cuGraphRemoveDependencies(graph, from, to, nullptr, count);
}

CUresult cuMemAdvise1(CUdeviceptr address, size_t size, CUmem_advise advice, CUdevice device) {
  return cuMemAdvise(address, size, advice, location_of(device));
}

CUresult cuMemPrefetchAsync1(CUdeviceptr address, size_t size, CUdevice device, CUstream stream) {
  return cuMemPrefetchAsync(address, size, location_of(device), 0, stream);
}

CUresult cuProfilerStart1() {
  return api([] { working_context(); }, "cuProfilerStart");
}

CUresult cuProfilerStop1() {
  return api([] { working_context(); }, "cuProfilerStop");
}

CUresult cuStreamBeginCapture1(CUstream stream) {
  return cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

CUresult cuStreamGetCaptureInfo1(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id) {
  return cuStreamGetCaptureInfo2(stream, status, id, nullptr, nullptr, nullptr);
}

CUresult cuStreamGetCaptureInfo2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                 CUgraph* graph, const CUgraphNode** dependencies, size_t* count) {
  return cuStreamGetCaptureInfo(stream, status, id, graph, dependencies, nullptr, count);
}

CUresult cuStreamUpdateCaptureDependencies1(CUstream stream, CUgraphNode* dependencies, size_t count,
                                            unsigned flags) {
  return cuStreamUpdateCaptureDependencies(stream, dependencies, nullptr, count, flags);
}

}  // namespace sim::older
