// Calls the driver that TENURE_DRIVER names, through its exported symbols.
#pragma once

#include <cuda.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <vector>

#define TENURE_QUOTE(name) #name
#define TENURE_SYMBOL(name) reinterpret_cast<decltype(&(name))>(conformance::symbol(TENURE_QUOTE(name)))
#define CALL(name, ...) TENURE_SYMBOL(name)(__VA_ARGS__)
#define EXPECT_CODE(code, result) conformance::expect_code(CUDA_##code, result, #result, __FILE__, __LINE__)
#define OK(name, ...) \
  conformance::expect_code(CUDA_SUCCESS, CALL(name, __VA_ARGS__), #name, __FILE__, __LINE__)
#define FAILS(code, name, ...) \
  conformance::expect_code(CUDA_ERROR_##code, CALL(name, __VA_ARGS__), #name, __FILE__, __LINE__)

namespace conformance {

constexpr unsigned count = 64;  // Ints in a test's buffer, and threads in its block.
constexpr std::size_t bytes = count * sizeof(int);
constexpr std::size_t mib = 1 << 20;
constexpr CUmemLocation first_device{CU_MEM_LOCATION_TYPE_DEVICE, 0};

// gate(open, milliseconds), fill(to, value), increase(to, value), copy(to, from), fault(), and `seven`.
extern const char* const kernels_ptx;
// count_down(counter, condition), which sets the condition to what is left.
extern const char* const conditional_ptx;
// take(slot, size), use(slot, value) and give(slot): malloc, a store and free, with the pointer in `slot`.
extern const char* const heap_ptx;

// Before the first call, makes it the simulator whatever TENURE_DRIVER says.
bool insist_on_simulator() noexcept;
void* symbol(const char* name);

// For a name that cuda.h does not declare. The arguments must have exactly the types of the parameters.
template <class... Values>
CUresult call_by_name(const char* name, Values... values) {
  return reinterpret_cast<CUresult (*)(Values...)>(symbol(name))(values...);
}

void expect_code(CUresult expected, CUresult actual, const char* call, const char* file, int line);
std::string error_string(CUresult code);

// A kernel's arguments, of at most eight bytes each.
struct Arguments {
  Arguments(std::uint64_t first = 0, std::uint64_t second = 0) : values{first, second} {}
  void** pointers();
  std::uint64_t values[2];
  void* addresses[2]{};
};

struct Conditional {
  CUgraphConditionalNodeType type;
  unsigned size;
  unsigned value;
  CUgraphConditionalHandle handle = 0;
  CUgraph* bodies = nullptr;
};

// A fresh primary context with two non-blocking streams, loaded kernels, and a gate that can hold a stream.
class Gpu : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;
  void reset_context();

  CUstream create_stream(unsigned flags = CU_STREAM_NON_BLOCKING);
  CUevent create_event(unsigned flags = CU_EVENT_DISABLE_TIMING);
  CUevent record(CUstream stream);
  CUgraph create_graph();
  CUgraphExec instantiate(CUgraph graph, unsigned long long flags = 0);
  CUmemoryPool create_pool(std::size_t max_size = 0,
                           CUmemAllocationHandleType handles = CU_MEM_HANDLE_TYPE_NONE);
  CUdeviceptr allocate(std::size_t size = bytes);
  CUdeviceptr allocate_async(CUstream stream, std::size_t size = bytes, CUmemoryPool pool = nullptr);
  int* pinned();
  CUdeviceptr reserve(std::size_t size);
  // Maps new memory there, which only the mapping holds.
  void map(CUdeviceptr address, std::size_t size,
           CUmemAccess_flags access = CU_MEM_ACCESS_FLAGS_PROT_READWRITE);

  CUlibrary load(const char* ptx);
  CUfunction kernel(const char* name, CUlibrary from = nullptr);
  CUresult try_launch(CUstream stream, CUfunction function, Arguments arguments, unsigned threads = count);
  void launch(CUstream stream, const char* name, Arguments arguments, unsigned threads = count);
  CUgraphNodeParams kernel_node(CUfunction function, Arguments& arguments, unsigned threads = count);
  CUgraphNode add(CUgraph graph, const std::vector<CUgraphNode>& after, CUgraphNodeParams& params);
  CUgraphNode add(CUgraph graph, const std::vector<CUgraphNode>& after, const char* name,
                  Arguments arguments);
  CUgraphNode add_allocation(CUgraph graph, CUdeviceptr& address);
  CUgraphNode add_conditional(CUgraph graph, const std::vector<CUgraphNode>& after, Conditional& conditional);
  void run(CUgraphExec executable);

  // Holds the stream until open(), or until the time is up.
  void shut(CUstream stream, unsigned milliseconds = 4000);
  // Shuts the gate, and returns the arguments for a gate kernel.
  Arguments shut_gate(unsigned milliseconds = 4000);
  void open();
  // The value of a buffer whose ints are all equal, once the stream gets there; else -1.
  int read(CUdeviceptr address, CUstream stream);
  int read(CUdeviceptr address) { return read(address, a); }

  CUcontext context = nullptr;
  CUlibrary library = nullptr;
  CUstream a = nullptr;
  CUstream b = nullptr;
  // Run at the end of the test, last first.
  std::vector<std::function<void()>> cleanups;

 private:
  int* gate_ = nullptr;
};

inline CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
std::uint64_t pool_attribute(CUmemoryPool pool, CUmemPool_attribute name);
std::size_t count_nodes(CUgraph graph);
std::size_t count_edges(CUgraph graph);

}  // namespace conformance
