// What the common calls cost, in driver calls and heap allocations.
#include <dlfcn.h>
#include <execinfo.h>

#include <array>
#include <cstdlib>

#include "rig.hpp"
#include "tenure/testing.hpp"

namespace {

constinit thread_local const char* t_driver = nullptr;  // The driver's path, while counting.
constinit thread_local std::size_t t_allocations = 0;
constinit thread_local std::size_t t_bytes = 0;

// The simulator allocates on our thread, and that is not our cost.
bool inside(const std::string_view library) {
  std::array<void*, 64> frames{};
  const int depth = backtrace(frames.data(), frames.size());
  for (int index = 0; index < depth; ++index) {
    Dl_info info{};
    if (dladdr(frames[index], &info) != 0 && info.dli_fname == library) return true;
  }
  return false;
}

}  // namespace

[[gnu::noinline]] void* operator new(std::size_t size) {
  if (t_driver != nullptr && !inside(t_driver)) {
    ++t_allocations;
    t_bytes += size;
  }
  void* memory = std::malloc(size);
  return memory != nullptr ? memory : throw std::bad_alloc();
}
[[gnu::noinline]] void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(size);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

namespace tenure::test {
namespace {

using Calls = std::map<std::string, std::size_t>;

class Costs : public Rig {
 protected:
  // Of one more run of something that has run before.
  template <class Action>
  static std::size_t allocations(Action action) {
    const std::string driver = driver_info().path;
    action();
    t_allocations = t_bytes = 0;
    t_driver = driver.c_str();
    action();
    t_driver = nullptr;
    return t_allocations;
  }

  template <class Action>
  static Calls calls(Action action) {
    action();
    const testing::CallCounter counter;
    action();
    return counter.counts();
  }
};

TEST_F(Costs, ALaunchIsOneCallAndNoAllocation) {
  const Buffer source = filled(1);
  const auto action = [&] { launch(a, config, copy, result, source); };
  EXPECT_EQ(allocations(action), 0U);
  EXPECT_EQ(calls(action), (Calls{{"cuLaunchKernelEx", 1}}));
}

TEST_F(Costs, AGraphLaunchIsOneCallAndNoAllocationWhateverTheGraphHolds) {
  const testing::CallCounter building;
  const GraphDefinition definition;
  GraphNode last = definition.empty();
  for (int node = 0; node < 16; ++node) last = last.launch(config, copy, result, filled(node));
  const Graph graph = definition.instantiate();
  EXPECT_FALSE(building.counts().contains("cuUserObjectCreate")) << "each launch would cost twice as much";
  const auto action = [&] { graph.launch(a); };
  EXPECT_EQ(allocations(action), 0U);
  EXPECT_EQ(calls(action), (Calls{{"cuGraphLaunch", 1}}));
}

TEST_F(Costs, AllocatingWhatWasDroppedNeedsNeitherTheDriversPoolNorTheHeap) {
  const auto action = [&] { filled(1); };
  EXPECT_EQ(allocations(action), 0U);
  const Calls made = calls(action);
  EXPECT_FALSE(made.contains("cuMemAllocFromPoolAsync") || made.contains("cuMemFreeAsync") ||
               made.contains("cuEventRecord"));
}

TEST_F(Costs, PinnedMemoryIsReusedWithoutTheHeap) {
  LegacyPinnedMemoryResource resource;
  const auto action = [&] { resource.allocate(1 << 20); };
  EXPECT_EQ(allocations(action), 0U);
  const Calls made = calls(action);
  EXPECT_FALSE(made.contains("cuMemAllocHost") || made.contains("cuMemFreeHost"));
}

TEST_F(Costs, RecordingReusesEvents) {
  Event latest = a.record();
  const auto action = [&] { latest = a.record(); };
  EXPECT_EQ(allocations(action), 1U) << "the event's record";
  EXPECT_EQ(calls(action), (Calls{{"cuEventRecord", 1}}));
}

TEST_F(Costs, CapturingALaunchAsksOnlyForItsNode) {
  const Buffer source = filled(1);
  const GraphBuilder builder = a.create_graph_builder().begin_building();
  const auto action = [&] { launch(builder, config, copy, result, source); };
  EXPECT_EQ(calls(action), (Calls{{"cuLaunchKernelEx", 1}, {"cuStreamGetCaptureInfo", 1}}));
  constexpr std::size_t kLaunches = 256;
  const std::size_t made = allocations([&] {
    for (std::size_t index = 0; index < kLaunches; ++index) action();
  });
  EXPECT_LE(made, 2 * kLaunches + 2)
      << "each node has a record and a list of parents, and two tables may grow";
}

TEST_F(Costs, AStreamIsAsCheapAfterOurCaptureAsBefore) {
  a.create_graph_builder().begin_building().end_building();
  EXPECT_EQ(calls([&] { launch(a, config, fill, result, 1); }), (Calls{{"cuLaunchKernelEx", 1}}));
}

TEST_F(Costs, AStreamIsAsCheapAfterWaitingForAnEventWhoseHandleWasRead) {
  const Event event = b.record();
  ASSERT_NE(event.handle(), nullptr);
  a.wait(event);
  EXPECT_EQ(calls([&] { launch(a, config, fill, result, 1); }), (Calls{{"cuLaunchKernelEx", 1}}));
}

TEST_F(Costs, CloseAndWaitCostsTheSameHoweverManyObjectsAreLiveOrParked) {
  shut(b);
  std::vector<Buffer> slices;
  const auto bytes_among = [&](std::size_t count) {
    while (slices.size() < count) {
      slices.push_back(device.allocate(64, a).slice(0, 8));
      device.allocate(64, a).record_use(b);
    }
    std::array buffers{device.allocate(64, a), device.allocate(64, a)};
    for (const Buffer& buffer : buffers) slices.push_back(buffer.slice(0, 8));
    std::size_t next = 0;
    allocations([&] { buffers.at(next++).close({.wait = true}); });
    return t_bytes;
  };
  const std::size_t few = bytes_among(10);
  EXPECT_LE(bytes_among(500), few + 256);
}

TEST_F(Costs, ChangingOneEdgeCostsTheSameHoweverManyItsNodeHas) {
  for (const auto side : {GraphNode::Side::pred, GraphNode::Side::succ}) {
    const GraphDefinition definition;
    const GraphNode hub = definition.empty();
    const auto bytes_after_adding = [&](int count) {
      for (int index = 0; index < count; ++index) hub.connect(side, {definition.empty()});
      const std::vector one{definition.empty()};
      allocations([&] {
        hub.connect(side, one);
        hub.connect(side, one);
        hub.disconnect(side, one);
      });
      return t_bytes;
    };
    const std::size_t few = bytes_after_adding(10);
    EXPECT_EQ(bytes_after_adding(500), few);
    EXPECT_EQ(hub.neighbors(side).size(), 510U);
  }
}

TEST_F(Costs, AParkedBufferNeedsLessThan256Bytes) {
  // There are enough that the stream's few fences, whose number depends on timing, weigh little.
  constexpr std::size_t kBuffers = 512;
  shut(b);
  allocations([&] {
    for (std::size_t index = 0; index < kBuffers; ++index) device.allocate(64, a).record_use(b);
  });
  EXPECT_GT(t_bytes / kBuffers, 0U);
  EXPECT_LT(t_bytes / kBuffers, 256U);
}

}  // namespace
}  // namespace tenure::test
