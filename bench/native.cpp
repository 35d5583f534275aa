// The common calls as loops in C over the driver, and in C++ over Tenure. work.py draws what they are given.
#include "native.hpp"

#include <array>
#include <barrier>
#include <future>
#include <span>
#include <utility>
#include <vector>

namespace bench {
namespace {

constexpr int kKernels = 16;
constexpr int kBuffers = 64;
constexpr int kElements = 256;
constexpr int kThreads = 8;
constexpr int kLive = 32;

struct Record {
  int slot, stream;
};

struct Allocation {
  int slot, size;
};

// The objects of the C++ loops.
struct TenureObjects {
  explicit TenureObjects(const char* source)
      : code(tenure::Program(source, tenure::SourceType::cxx).compile(tenure::CodeType::cubin)) {
    for (int index = 0; index < kKernels; ++index)
      kernels.push_back(code.get_kernel("axpy_" + std::to_string(index)));
    for (int index = 0; index < kThreads; ++index) streams.push_back(device.create_stream());
    for (int index = 0; index < kBuffers; ++index)
      buffers.push_back(device.allocate(kElements * sizeof(float), streams[0]));
    streams[0].sync();
  }

  tenure::Device device;
  tenure::ObjectCode code;
  std::vector<tenure::Kernel> kernels;
  std::vector<tenure::Stream> streams;
  std::vector<tenure::Buffer> buffers;
};

// The objects of the C loops. They last as long as the process.
struct DriverObjects {
  explicit DriverObjects(const std::vector<tenure::Kernel>& kernels) {
    for (int index = 0; index < kKernels; ++index)
      check(DRIVER(cuKernelGetFunction)(&functions[index], kernels[index].handle()));
    for (CUstream& stream : streams) check(DRIVER(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING));
    for (CUdeviceptr& buffer : buffers)
      check(DRIVER(cuMemAllocAsync)(&buffer, kElements * sizeof(float), streams[0]));
    for (CUevent& event : events) check(DRIVER(cuEventCreate)(&event, CU_EVENT_DISABLE_TIMING));
    check(DRIVER(cuStreamSynchronize)(streams[0]));
  }

  std::array<CUfunction, kKernels> functions{};
  std::array<CUstream, kThreads> streams{};
  std::array<CUdeviceptr, kBuffers> buffers{};
  std::array<CUevent, kLive> events{};
  std::array<CUdeviceptr, kLive> allocations{};
  std::vector<CUgraphExec> executables;
  CUgraph graph = nullptr;  // The graph that was last defined or captured.
};

TenureObjects* cpp = nullptr;
DriverObjects* c = nullptr;

std::array<void*, 5> parameters_of(Launch& launch) {
  return {&c->buffers[launch.out], &c->buffers[launch.x], &c->buffers[launch.y], &launch.a, &launch.n};
}

void launch_in_c(Launches launches, int stream) {
  static const auto launch_kernel = DRIVER(cuLaunchKernelEx);
  for (Launch launch : launches) {
    const CUlaunchConfig config{1, 1, 1, launch.block, 1, 1, 0, c->streams[stream]};
    check(launch_kernel(&config, c->functions[launch.kernel], parameters_of(launch).data(), nullptr));
  }
}

void launch_on_stream(Launches launches, int stream) { launch_in_cpp(launches, cpp->streams[stream]); }

// Each thread has a stream and a share of the launches. The kernels and the buffers are common to all.
void launch_on_threads(Launches launches, void (*launch)(Launches, int)) {
  const std::size_t share = launches.size() / kThreads;
  std::barrier start(kThreads);
  std::array<std::future<void>, kThreads> threads;
  for (int index = 0; index < kThreads; ++index) {
    threads[index] = std::async(std::launch::async, [&, index] {
      start.arrive_and_wait();
      cpp->device.set_current();
      launch(launches.subspan(index * share, share), index);
    });
  }
  for (std::future<void>& thread : threads) thread.get();
}

void define_chain(Launches launches) {
  static const auto create = DRIVER(cuGraphCreate);
  static const auto add = DRIVER(cuGraphAddKernelNode);
  check(create(&c->graph, 0));
  CUgraphNode last = nullptr;
  for (Launch launch : launches) {
    auto parameters = parameters_of(launch);
    const CUDA_KERNEL_NODE_PARAMS node{
        c->functions[launch.kernel], 1, 1, 1, launch.block, 1, 1, 0, parameters.data()};
    CUgraphNode before = last;
    check(add(&last, c->graph, &before, before != nullptr ? 1 : 0, &node));
  }
}

}  // namespace

const tenure::ObjectCode& code() { return cpp->code; }

void launch_in_cpp(Launches launches, const tenure::Stream& stream) {
  const std::vector<tenure::Buffer>& buffers = cpp->buffers;
  for (const Launch& launch : launches) {
    tenure::launch(stream, {.grid = 1, .block = launch.block}, cpp->kernels[launch.kernel],
                   buffers[launch.out], buffers[launch.x], buffers[launch.y], launch.a, launch.n);
  }
}

extern "C" {

Error bench_open(const char* source) {
  return error_of([&] {
    cpp = new TenureObjects(source);
    c = new DriverObjects(cpp->kernels);
  });
}

Error cpp_launch(const Launch* launches, int count) {
  return error_of([&] { launch_on_stream(Launches(launches, count), 0); });
}

Error cpp_launch_threads(const Launch* launches, int count) {
  return error_of([&] { launch_on_threads(Launches(launches, count), launch_on_stream); });
}

Error cpp_sync() {
  return error_of([] {
    for (const tenure::Stream& stream : cpp->streams) stream.sync();
  });
}

Error c_launch(const Launch* launches, int count) {
  return error_of([&] { launch_in_c(Launches(launches, count), 0); });
}

Error c_launch_threads(const Launch* launches, int count) {
  return error_of([&] { launch_on_threads(Launches(launches, count), launch_in_c); });
}

Error c_launch_sync(const Launch* launches, int count) {
  return error_of([&] {
    static const auto synchronize = DRIVER(cuStreamSynchronize);
    for (int index = 0; index < count; ++index) {
      launch_in_c(Launches(launches + index, 1), 0);
      check(synchronize(c->streams[0]));
    }
  });
}

Error c_sync() {
  return error_of([] {
    static const auto synchronize = DRIVER(cuStreamSynchronize);
    for (CUstream stream : c->streams) check(synchronize(stream));
  });
}

Error c_get_stream(CUstream* stream) {
  *stream = c->streams[0];
  return nullptr;
}

// Records the slot's event again, where the libraries give a new one.
Error c_record(const Record* records, int count) {
  return error_of([&] {
    static const auto record = DRIVER(cuEventRecord);
    for (const auto [slot, stream] : std::span(records, count))
      check(record(c->events[slot], c->streams[stream]));
  });
}

// Adds an executable for c_graph_launch to choose from.
Error c_instantiate(const Launch* launches, int count) {
  return error_of([&] {
    define_chain(Launches(launches, count));
    check(DRIVER(cuGraphInstantiate)(&c->executables.emplace_back(), c->graph, 0));
    check(DRIVER(cuGraphDestroy)(c->graph));
  });
}

Error c_graph_launch(const int* order, int count) {
  return error_of([&] {
    static const auto launch = DRIVER(cuGraphLaunch);
    for (const int index : std::span(order, count)) check(launch(c->executables[index], c->streams[0]));
  });
}

Error c_define(const Launch* launches, int count) {
  return error_of([&] { define_chain(Launches(launches, count)); });
}

Error c_begin_capture() {
  return error_of([] { check(DRIVER(cuStreamBeginCapture)(c->streams[0], CU_STREAM_CAPTURE_MODE_RELAXED)); });
}

Error c_end_capture() {
  return error_of([] { check(DRIVER(cuStreamEndCapture)(c->streams[0], &c->graph)); });
}

Error c_destroy_graph() {
  return error_of([] { check(DRIVER(cuGraphDestroy)(c->graph)); });
}

// Each allocation takes its slot, and the one that was there is then freed.
Error c_allocate(const Allocation* allocations, int count) {
  return error_of([&] {
    static const auto allocate = DRIVER(cuMemAllocAsync);
    static const auto free = DRIVER(cuMemFreeAsync);
    for (const auto [slot, size] : std::span(allocations, count)) {
      const CUdeviceptr replaced = c->allocations[slot];
      check(allocate(&c->allocations[slot], size, c->streams[0]));
      if (replaced != 0) check(free(replaced, c->streams[0]));
    }
  });
}

Error c_free_all() {
  return error_of([] {
    for (const CUdeviceptr address : std::exchange(c->allocations, {}))
      check(DRIVER(cuMemFreeAsync)(address, c->streams[0]));
  });
}

Error c_allocate_and_free(const int* sizes, int count) {
  return error_of([&] {
    static const auto allocate = DRIVER(cuMemAllocAsync);
    static const auto free = DRIVER(cuMemFreeAsync);
    for (const int size : std::span(sizes, count)) {
      CUdeviceptr address = 0;
      check(allocate(&address, size, c->streams[0]));
      check(free(address, c->streams[0]));
    }
  });
}
}

}  // namespace bench
