// The common calls as loops in C over the driver, and in C++ over Tenure.
#include "native.hpp"

#include <array>
#include <barrier>
#include <thread>
#include <vector>

namespace bench {
namespace {

constexpr int kElements = 256;
constexpr int kThreads = 8;
constexpr std::size_t kMebibyte = std::size_t{1} << 20;

struct World {
  explicit World(const char* source)
      : code(tenure::Program(source, tenure::SourceType::cxx).compile(tenure::CodeType::cubin)) {
    for (int index = 0; index < kThreads; ++index) {
      streams.push_back(device.create_stream());
      check(DRIVER(cuStreamCreate)(&raw_streams.at(index), CU_STREAM_NON_BLOCKING));
    }
    device.sync();
    check(DRIVER(cuEventCreate)(&event, CU_EVENT_DISABLE_TIMING));
    check(DRIVER(cuGraphInstantiate)(&one_node, define(1), 0));
  }

  // A chain of kernel nodes, which finish() destroys.
  CUgraph define(int nodes) {
    static const auto add = DRIVER(cuGraphAddKernelNode);
    CUgraph& graph = graphs.emplace_back();
    check(DRIVER(cuGraphCreate)(&graph, 0));
    const CUDA_KERNEL_NODE_PARAMS node{
        nullptr, 1, 1, 1, kElements, 1, 1, 0, parameters.data(), nullptr, kernel.handle()};
    CUgraphNode last = nullptr;
    for (int index = 0; index < nodes; ++index) {
      CUgraphNode before = last;
      check(add(&last, graph, &before, index > 0 ? 1 : 0, &node));
    }
    return graph;
  }

  void launch_in_c(int count, CUstream stream) {
    static const auto launch = DRIVER(cuLaunchKernelEx);
    const CUlaunchConfig config{1, 1, 1, kElements, 1, 1, 0, stream};
    auto* function = reinterpret_cast<CUfunction>(kernel.handle());
    for (int index = 0; index < count; ++index) check(launch(&config, function, parameters.data(), nullptr));
  }

  void launch_in_cpp(int count, const tenure::Stream& stream) const {
    for (int index = 0; index < count; ++index) {
      tenure::launch(stream, {.grid = 1, .block = kElements}, kernel, out, x, y, 2.0F, kElements);
    }
  }

  tenure::Buffer vector() const {
    return device.allocate(kElements * sizeof(float), device.default_stream());
  }

  tenure::Device device;
  tenure::ObjectCode code;
  tenure::Kernel kernel = code.get_kernel("axpy");
  tenure::Buffer out = vector(), x = vector(), y = vector();
  std::vector<tenure::Stream> streams;
  std::array<CUstream, kThreads> raw_streams{};
  std::array<CUdeviceptr, 3> addresses{out.handle(), x.handle(), y.handle()};
  float factor = 2;
  int elements = kElements;
  std::array<void*, 5> parameters{&addresses[0], &addresses[1], &addresses[2], &factor, &elements};
  std::vector<CUgraph> graphs;
  CUgraphExec one_node = nullptr;
  CUevent event = nullptr;
};

World* world = nullptr;

template <class Launch>
void on_threads(int count, Launch launch) {
  std::barrier start(kThreads);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int index = 0; index < kThreads; ++index) {
    threads.emplace_back([&, index] {
      world->device.set_current();
      start.arrive_and_wait();
      launch(count / kThreads, index);
    });
  }
}

}  // namespace

const tenure::ObjectCode& code() { return world->code; }

extern "C" {

void bench_open(const char* source) { world = new World(source); }

void c_launch(int count) { world->launch_in_c(count, world->raw_streams[0]); }
void cpp_launch(int count) { world->launch_in_cpp(count, world->streams[0]); }

void c_threads(int count) {
  on_threads(count, [](int share, int index) { world->launch_in_c(share, world->raw_streams.at(index)); });
}
void cpp_threads(int count) {
  on_threads(count, [](int share, int index) { world->launch_in_cpp(share, world->streams[index]); });
}

void c_launch_sync(int count) {
  static const auto synchronize = DRIVER(cuStreamSynchronize);
  for (int index = 0; index < count; ++index) {
    c_launch(1);
    check(synchronize(world->raw_streams[0]));
  }
}

void c_allocate(int count) {
  static const auto allocate = DRIVER(cuMemAllocAsync);
  static const auto free = DRIVER(cuMemFreeAsync);
  for (int index = 0; index < count; ++index) {
    CUdeviceptr address = 0;
    check(allocate(&address, kMebibyte, world->raw_streams[0]));
    check(free(address, world->raw_streams[0]));
  }
}

void c_record(int count) {
  static const auto record = DRIVER(cuEventRecord);
  for (int index = 0; index < count; ++index) check(record(world->event, world->raw_streams[0]));
}

void c_graph_launch(int count) {
  static const auto launch = DRIVER(cuGraphLaunch);
  for (int index = 0; index < count; ++index) check(launch(world->one_node, world->raw_streams[0]));
}

void c_define(int count) { world->define(count); }

void c_capture(int count) {
  check(DRIVER(cuStreamBeginCapture)(world->raw_streams[0], CU_STREAM_CAPTURE_MODE_RELAXED));
  c_launch(count);
  check(DRIVER(cuStreamEndCapture)(world->raw_streams[0], &world->graphs.emplace_back()));
}

void c_finish() {
  static const auto synchronize = DRIVER(cuStreamSynchronize);
  for (CUstream stream : world->raw_streams) check(synchronize(stream));
  for (CUgraph graph : std::exchange(world->graphs, {})) check(DRIVER(cuGraphDestroy)(graph));
}

void cpp_finish() {
  for (const tenure::Stream& stream : world->streams) stream.sync();
}
}

}  // namespace bench
