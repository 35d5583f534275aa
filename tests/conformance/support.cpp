#include "support.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <string_view>

namespace conformance {
namespace {

bool simulator_only = false;

void* open_driver() {
  const char* choice = std::getenv("TENURE_DRIVER");
  const bool real = !simulator_only && choice && std::string_view(choice) == "cuda";
  void* driver = dlopen(real ? "libcuda.so.1" : TENURE_SIM_PATH, RTLD_NOW);
  if (!driver) throw std::runtime_error(dlerror());
  return driver;
}

const char* name_of(CUresult code) {
  const char* name = nullptr;
  return CALL(cuGetErrorName, code, &name) == CUDA_SUCCESS ? name : "an unknown code";
}

}  // namespace

const char* const kernels_ptx = R"(
.version 8.0
.target sm_90
.address_size 64
.visible .global .align 4 .u32 seven = 7;
.visible .entry gate(.param .u64 open, .param .u32 milliseconds) {
  .reg .pred %p; .reg .b32 %r; .reg .b64 %flag, %now, %end;
  ld.param.u64 %flag, [open];
  ld.param.u32 %r, [milliseconds];
  mov.u64 %now, %globaltimer;
  mad.wide.u32 %end, %r, 1000000, %now;
AGAIN:
  ld.volatile.u32 %r, [%flag];
  mov.u64 %now, %globaltimer;
  setp.eq.u32 %p, %r, 0;
  setp.lt.and.u64 %p, %now, %end, %p;
  @%p bra AGAIN;
  ret;
}
.visible .entry fill(.param .u64 to, .param .u32 value) {
  .reg .b32 %r; .reg .b64 %at;
  ld.param.u64 %at, [to];
  mov.u32 %r, %tid.x;
  mad.wide.u32 %at, %r, 4, %at;
  ld.param.u32 %r, [value];
  st.u32 [%at], %r;
  ret;
}
.visible .entry increase(.param .u64 to, .param .u32 value) {
  .reg .b32 %r; .reg .b64 %at;
  ld.param.u64 %at, [to];
  mov.u32 %r, %tid.x;
  mad.wide.u32 %at, %r, 4, %at;
  ld.param.u32 %r, [value];
  red.add.u32 [%at], %r;
  ret;
}
.visible .entry copy(.param .u64 to, .param .u64 from) {
  .reg .b32 %r; .reg .b64 %target, %source;
  ld.param.u64 %target, [to];
  ld.param.u64 %source, [from];
  mov.u32 %r, %tid.x;
  mad.wide.u32 %target, %r, 4, %target;
  mad.wide.u32 %source, %r, 4, %source;
  ld.u32 %r, [%source];
  st.u32 [%target], %r;
  ret;
}
.visible .entry fault() { trap; }
)";

const char* const conditional_ptx = R"(
.version 8.3
.target sm_90
.address_size 64
.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);
.visible .entry count_down(.param .u64 counter, .param .u64 condition) {
  .reg .b32 %r; .reg .b64 %at, %handle;
  ld.param.u64 %at, [counter];
  ld.param.u64 %handle, [condition];
  ld.u32 %r, [%at];
  sub.u32 %r, %r, 1;
  st.u32 [%at], %r;
  {
    .param .b64 first;
    .param .b32 second;
    st.param.b64 [first], %handle;
    st.param.b32 [second], %r;
    call.uni cudaGraphSetConditional, (first, second);
  }
  ret;
}
)";

const char* const heap_ptx = R"(
.version 8.0
.target sm_90
.address_size 64
.extern .func (.param .b64 address) malloc(.param .b64 size);
.extern .func free(.param .b64 address);
.visible .entry take(.param .u64 slot, .param .u64 size) {
  .reg .b64 %slot, %value; .reg .pred %got;
  ld.param.u64 %slot, [slot];
  ld.param.u64 %value, [size];
  {
    .param .b64 argument;
    .param .b64 result;
    st.param.b64 [argument], %value;
    call.uni (result), malloc, (argument);
    ld.param.b64 %value, [result];
  }
  st.u64 [%slot], %value;
  setp.ne.u64 %got, %value, 0;
  @%got st.u32 [%value], 0;
  ret;
}
.visible .entry use(.param .u64 slot, .param .u32 value) {
  .reg .b32 %r; .reg .b64 %slot, %at;
  ld.param.u64 %slot, [slot];
  ld.param.u32 %r, [value];
  ld.u64 %at, [%slot];
  atom.exch.b32 %r, [%at], %r;
  st.u32 [%slot+8], %r;
  ret;
}
.visible .entry give(.param .u64 slot) {
  .reg .b64 %at;
  ld.param.u64 %at, [slot];
  ld.u64 %at, [%at];
  {
    .param .b64 argument;
    st.param.b64 [argument], %at;
    call.uni free, (argument);
  }
  ret;
}
)";

bool insist_on_simulator() noexcept { return simulator_only = true; }

void* symbol(const char* name) {
  static void* const driver = open_driver();
  void* function = dlsym(driver, name);
  if (!function) throw std::runtime_error(dlerror());
  return function;
}

std::string error_string(CUresult code) {
  const char* string = nullptr;
  return CALL(cuGetErrorString, code, &string) == CUDA_SUCCESS ? string : "";
}

void expect_code(CUresult expected, CUresult actual, const char* call, const char* file, int line) {
  if (actual == expected) return;
  ADD_FAILURE_AT(file, line) << call << " gave " << name_of(actual) << ", not " << name_of(expected) << ": "
                             << error_string(actual);
}

void** Arguments::pointers() {
  addresses[0] = &values[0];
  addresses[1] = &values[1];
  return addresses;
}

void Gpu::SetUp() {
  OK(cuInit, 0);
  OK(cuDevicePrimaryCtxRetain, &context, 0);
  OK(cuCtxSetCurrent, context);
  OK(cuLibraryLoadData, &library, kernels_ptx, nullptr, nullptr, 0, nullptr, nullptr, 0);
  ASSERT_FALSE(HasFailure());
  a = create_stream();
  b = create_stream();
  gate_ = pinned();
  // A kernel's first launch waits for the device, so none may come behind a gate.
  const CUdeviceptr scratch = address_of(pinned());
  shut(a, 0);
  launch(a, "fill", {scratch, 0});
  launch(a, "increase", {scratch, 0});
  launch(a, "copy", {scratch, scratch});
  OK(cuStreamSynchronize, a);
}

// A test may have left a fault, or ended some of these itself. The context's end takes the rest with it.
void Gpu::TearDown() {
  if (gate_) open();
  CALL(cuCtxSynchronize);
  std::for_each(cleanups.rbegin(), cleanups.rend(), [](const auto& cleanup) { cleanup(); });
  OK(cuCtxSetCurrent, nullptr);
  OK(cuDevicePrimaryCtxRelease, 0);
  if (library) CALL(cuLibraryUnload, library);
}

void Gpu::reset_context() {
  gate_ = nullptr;
  OK(cuDevicePrimaryCtxReset, 0);
}

CUstream Gpu::create_stream(unsigned flags) {
  CUstream stream = nullptr;
  OK(cuStreamCreate, &stream, flags);
  return stream;
}

CUevent Gpu::create_event(unsigned flags) {
  CUevent event = nullptr;
  OK(cuEventCreate, &event, flags);
  return event;
}

CUevent Gpu::record(CUstream stream) {
  CUevent event = create_event();
  OK(cuEventRecord, event, stream);
  return event;
}

CUgraph Gpu::create_graph() {
  CUgraph graph = nullptr;
  OK(cuGraphCreate, &graph, 0);
  cleanups.emplace_back([graph] { CALL(cuGraphDestroy, graph); });
  return graph;
}

CUgraphExec Gpu::instantiate(CUgraph graph, unsigned long long flags) {
  CUgraphExec executable = nullptr;
  OK(cuGraphInstantiateWithFlags, &executable, graph, flags);
  return executable;
}

CUmemoryPool Gpu::create_pool(std::size_t max_size, CUmemAllocationHandleType handles) {
  const CUmemPoolProps properties{CU_MEM_ALLOCATION_TYPE_PINNED, handles, first_device, nullptr, max_size};
  CUmemoryPool pool = nullptr;
  OK(cuMemPoolCreate, &pool, &properties);
  cleanups.emplace_back([pool] { CALL(cuMemPoolDestroy, pool); });
  return pool;
}

CUdeviceptr Gpu::allocate(std::size_t size) {
  CUdeviceptr address = 0;
  OK(cuMemAlloc, &address, size);
  return address;
}

CUdeviceptr Gpu::allocate_async(CUstream stream, std::size_t size, CUmemoryPool pool) {
  CUdeviceptr address = 0;
  if (pool) {
    OK(cuMemAllocFromPoolAsync, &address, size, pool, stream);
  } else {
    OK(cuMemAllocAsync, &address, size, stream);
  }
  return address;
}

int* Gpu::pinned() {
  void* memory = nullptr;
  OK(cuMemAllocHost, &memory, bytes);
  return static_cast<int*>(memory);
}

CUdeviceptr Gpu::reserve(std::size_t size) {
  CUdeviceptr address = 0;
  OK(cuMemAddressReserve, &address, size, 0, 0, 0);
  cleanups.emplace_back([address, size] { CALL(cuMemAddressFree, address, size); });
  return address;
}

void Gpu::map(CUdeviceptr address, std::size_t size, CUmemAccess_flags access) {
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = first_device};
  const CUmemAccessDesc description{first_device, access};
  CUmemGenericAllocationHandle memory = 0;
  OK(cuMemCreate, &memory, size, &properties, 0);
  OK(cuMemMap, address, size, 0, memory, 0);
  OK(cuMemRelease, memory);
  OK(cuMemSetAccess, address, size, &description, 1);
}

CUfunction Gpu::kernel(const char* name, CUlibrary from) {
  CUkernel found = nullptr;
  OK(cuLibraryGetKernel, &found, from ? from : library, name);
  return reinterpret_cast<CUfunction>(found);
}

CUlibrary Gpu::load(const char* ptx) {
  CUlibrary loaded = nullptr;
  OK(cuLibraryLoadData, &loaded, ptx, nullptr, nullptr, 0, nullptr, nullptr, 0);
  return loaded;
}

CUresult Gpu::try_launch(CUstream stream, CUfunction function, Arguments arguments, unsigned threads) {
  const CUlaunchConfig config{1, 1, 1, threads, 1, 1, 0, stream};
  return CALL(cuLaunchKernelEx, &config, function, arguments.pointers(), nullptr);
}

void Gpu::launch(CUstream stream, const char* name, Arguments arguments, unsigned threads) {
  EXPECT_CODE(SUCCESS, try_launch(stream, kernel(name), arguments, threads));
}

CUgraphNodeParams Gpu::kernel_node(CUfunction function, Arguments& arguments, unsigned threads) {
  CUgraphNodeParams params{.type = CU_GRAPH_NODE_TYPE_KERNEL};
  params.kernel = {
      nullptr, 1, 1, 1, threads, 1, 1, 0, arguments.pointers(), nullptr, reinterpret_cast<CUkernel>(function),
      context};
  return params;
}

CUgraphNode Gpu::add(CUgraph graph, const std::vector<CUgraphNode>& after, CUgraphNodeParams& params) {
  CUgraphNode node = nullptr;
  OK(cuGraphAddNode, &node, graph, after.data(), nullptr, after.size(), &params);
  return node;
}

CUgraphNode Gpu::add(CUgraph graph, const std::vector<CUgraphNode>& after, const char* name,
                     Arguments arguments) {
  CUgraphNodeParams params = kernel_node(kernel(name), arguments);
  return add(graph, after, params);
}

CUgraphNode Gpu::add_allocation(CUgraph graph, CUdeviceptr& address) {
  CUgraphNodeParams params{.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC};
  params.alloc = {.poolProps = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = first_device},
                  .bytesize = bytes};
  CUgraphNode node = add(graph, {}, params);
  address = params.alloc.dptr;
  return node;
}

CUgraphNode Gpu::add_conditional(CUgraph graph, const std::vector<CUgraphNode>& after,
                                 Conditional& conditional) {
  OK(cuGraphConditionalHandleCreate, &conditional.handle, graph, context, conditional.value,
     CU_GRAPH_COND_ASSIGN_DEFAULT);
  CUgraphNodeParams params{.type = CU_GRAPH_NODE_TYPE_CONDITIONAL};
  params.conditional = {conditional.handle, conditional.type, conditional.size, nullptr, context};
  CUgraphNode node = add(graph, after, params);
  conditional.bodies = params.conditional.phGraph_out;
  return node;
}

void Gpu::run(CUgraphExec executable) {
  OK(cuGraphLaunch, executable, a);
  OK(cuStreamSynchronize, a);
}

Arguments Gpu::shut_gate(unsigned milliseconds) {
  std::atomic_ref(*gate_).store(0);
  return {address_of(gate_), milliseconds};
}

void Gpu::shut(CUstream stream, unsigned milliseconds) { launch(stream, "gate", shut_gate(milliseconds), 1); }

void Gpu::open() { std::atomic_ref(*gate_).store(1); }

int Gpu::read(CUdeviceptr address, CUstream stream) {
  std::array<int, count> values{};
  OK(cuMemcpyDtoHAsync, values.data(), address, bytes, stream);
  OK(cuStreamSynchronize, stream);
  return std::count(values.begin(), values.end(), values[0]) == count ? values[0] : -1;
}

std::uint64_t pool_attribute(CUmemoryPool pool, CUmemPool_attribute name) {
  std::uint64_t value = 0;
  OK(cuMemPoolGetAttribute, pool, name, &value);
  return value;
}

std::size_t count_nodes(CUgraph graph) {
  std::size_t nodes = 0;
  OK(cuGraphGetNodes, graph, nullptr, &nodes);
  return nodes;
}

std::size_t count_edges(CUgraph graph) {
  std::size_t edges = 0;
  OK(cuGraphGetEdges, graph, nullptr, nullptr, nullptr, &edges);
  return edges;
}

}  // namespace conformance
