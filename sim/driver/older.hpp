// Functions as earlier versions of CUDA declared them, and some that cuda.h leaves out. Each number is the
// version of the signature. entry_points.def gives them their exported names.
#pragma once

#include "driver/base/api.hpp"

namespace sim::older {

CUresult cuCtxCreate3(CUcontext* context, CUexecAffinityParam* affinities, int count, unsigned flags,
                      CUdevice device);
CUresult cuDeviceComputeCapability1(int* major, int* minor, CUdevice device);
CUresult cuGetProcAddress1(const char* name, void** function, int version, cuuint64_t flags);
CUresult cuGraphAddDependencies1(CUgraph graph, const CUgraphNode* from, const CUgraphNode* to, size_t count);
CUresult cuGraphAddKernelNode1(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies,
                               size_t count, const CUDA_KERNEL_NODE_PARAMS_v1* params);
CUresult cuGraphAddNode1(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies, size_t count,
                         CUgraphNodeParams* params);
CUresult cuGraphExecKernelNodeSetParams1(CUgraphExec executable, CUgraphNode node,
                                         const CUDA_KERNEL_NODE_PARAMS_v1* params);
CUresult cuGraphExecUpdate1(CUgraphExec executable, CUgraph graph, CUgraphNode* culprit,
                            CUgraphExecUpdateResult* outcome);
CUresult cuGraphGetEdges1(CUgraph graph, CUgraphNode* from, CUgraphNode* to, size_t* count);
CUresult cuGraphInstantiate1(CUgraphExec* executable, CUgraph graph, CUgraphNode* culprit, char* log,
                             size_t log_size);
CUresult cuGraphKernelNodeGetParams1(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS_v1* params);
CUresult cuGraphKernelNodeSetParams1(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS_v1* params);
CUresult cuGraphNodeGetDependencies1(CUgraphNode node, CUgraphNode* nodes, size_t* count);
CUresult cuGraphNodeGetDependentNodes1(CUgraphNode node, CUgraphNode* nodes, size_t* count);
CUresult cuGraphRemoveDependencies1(CUgraph graph, const CUgraphNode* from, const CUgraphNode* to,
                                    size_t count);
CUresult cuMemAdvise1(CUdeviceptr address, size_t size, CUmem_advise advice, CUdevice device);
CUresult cuMemPrefetchAsync1(CUdeviceptr address, size_t size, CUdevice device, CUstream stream);
// There is no profiler, so starting or stopping it only needs a context.
CUresult cuProfilerStart1();
CUresult cuProfilerStop1();
CUresult cuStreamBeginCapture1(CUstream stream);
CUresult cuStreamGetCaptureInfo1(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id);
CUresult cuStreamGetCaptureInfo2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                 CUgraph* graph, const CUgraphNode** dependencies, size_t* count);
CUresult cuStreamUpdateCaptureDependencies1(CUstream stream, CUgraphNode* dependencies, size_t count,
                                            unsigned flags);

}  // namespace sim::older
