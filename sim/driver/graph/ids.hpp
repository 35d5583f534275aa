// The functions that number graphs and nodes, which cuda.h declares only from CUDA 13.1 on.
#pragma once

#include "driver/base/api.hpp"

#if CUDA_VERSION < 13010
#pragma GCC visibility push(default)
extern "C" {
CUresult cuGraphExecGetId(CUgraphExec executable, unsigned* id);
CUresult cuGraphGetId(CUgraph graph, unsigned* id);
CUresult cuGraphNodeGetLocalId(CUgraphNode node, unsigned* id);
CUresult cuGraphNodeGetToolsId(CUgraphNode node, unsigned long long* id);
}
#pragma GCC visibility pop
#endif
