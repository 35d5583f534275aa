// Errors, exit and fork in C++, and threads that do everything to the same objects.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <functional>
#include <latch>
#include <random>
#include <thread>

#include "rig.hpp"
#include "tenure/testing.hpp"

namespace tenure::test {
namespace {

using testing::Fail;

class Contract : public Rig {
 protected:
  struct Kind {
    const char* release;  // The driver function that gives it back.
    std::function<Handle()> make;
  };

  std::vector<Kind> kinds() const {
    return {
        {"cuStreamDestroy", [this] { return device.create_stream(); }},
        {"cuEventDestroy", [this] { return device.create_event({.timing_enabled = true}); }},
        {"cuMemFreeAsync", [this] { return device.allocate(kBytes, a); }},
        {"cuMemFreeAsync", [] { return pinned(); }},
        {"cuMemFree", [this] { return LegacyDeviceMemoryResource(device).allocate(kBytes, a); }},
        {"cuMemPoolDestroy", [this] { return DeviceMemoryResource(device, {.max_size = 1 << 26}); }},
        {"cuMemRelease", [this] { return VirtualMemoryResource(device).allocate(kBytes); }},
        {"cuGraphDestroy", [] { return GraphDefinition(); }},
        {"cuGraphExecDestroy", [this] { return definition_of(fill, result).instantiate(); }},
        {"cuLibraryUnload", [] { return fresh_code().get_kernel("fill"); }},
    };
  }

  GraphDefinition definition_of(const Kernel& kernel, const Buffer& buffer) const {
    GraphDefinition definition;
    definition.launch(config, kernel, buffer, 0);
    return definition;
  }

  Handle made_alone(const Kind& kind) const {
    Handle made = kind.make();
    device.sync();
    drain();
    return made;
  }
};

TEST_F(Contract, CloseThrowsAFailedReleaseOnceAndCloses) {
  for (const Kind& kind : kinds()) {
    const Handle made = made_alone(kind);
    const Fail fail(kind.release, {.error = testing::error_code("CUDA_ERROR_UNKNOWN"), .times = 2});
    try {
      made.close();
      ADD_FAILURE() << kind.release << " was hidden";
    } catch (const CudaError& error) {
      EXPECT_EQ(error.code(), 999);
      EXPECT_EQ(error.call(), kind.release);
    }
    EXPECT_TRUE(made.is_closed());
    made.close();
    drain();
    EXPECT_EQ(fail.failures(), 1U) << kind.release;
  }
}

TEST_F(Contract, ADestructorReportsAFailedReleaseOnceWhileAnExceptionUnwinds) {
  for (const Kind& kind : kinds()) {
    Handle made = made_alone(kind);
    const Fail fail(kind.release, {.times = 2});
    const auto unwind = [&] {
      const Handle local = std::move(made);
      throw std::out_of_range("first");
    };
    EXPECT_THROW(unwind(), std::out_of_range);
    drain();
    const auto warnings = take_warnings();
    ASSERT_EQ(warnings.size(), 1U) << kind.release;
    EXPECT_NE(warnings[0].find(kind.release), std::string::npos);
  }
}

TEST_F(Contract, ASinkThatThrowsLosesNoWarning) {
  const WarningSink outer = set_warning_sink([](const std::string&) { throw std::logic_error("sink"); });
  const Fail fail("cuStreamDestroy");
  ::testing::internal::CaptureStderr();
  device.create_stream();
  const std::string printed = ::testing::internal::GetCapturedStderr();
  set_warning_sink(outer);
  EXPECT_TRUE(printed.starts_with("tenure: releasing a Stream failed: cuStreamDestroy")) << printed;
}

TEST_F(Contract, AGateAndTheReportShowWhatPendingWorkHolds) {
  testing::Gate held;
  auto [buffer, owner] = owned();
  held.shut(b);
  launch(b, config, fill, std::exchange(buffer, {}), 1);
  std::vector<ResourceInfo> parked = report();
  std::erase_if(parked, [](const ResourceInfo& info) { return info.state != ResourceInfo::State::parked; });
  EXPECT_NE(to_table(parked).find("work on stream"), std::string::npos);
  held.open();
  b.sync();
  EXPECT_TRUE(owner.expired());
  EXPECT_FALSE(held.timed_out());
}

// Objects that any thread may take a copy of, or replace.
template <class T>
class Shelf {
 public:
  T get(unsigned index) {
    const std::lock_guard lock(mutex_);
    return items_[index % items_.size()];
  }
  // The caller drops what was there.
  T put(unsigned index, T item) {
    const std::lock_guard lock(mutex_);
    return std::exchange(items_[index % items_.size()], std::move(item));
  }

 private:
  std::mutex mutex_;
  std::array<T, 3> items_;
};

// The simulator's checker fails the last sync() if anything was released under its work. What is shared is
// only read, by a gate of no time, since a race on contents would be the test's own.
TEST_F(Contract, ThreadsShareLaunchOnCloseAndDropTheSameObjects) {
  constexpr int kThreads = 4;
  constexpr int kSteps = 2500;
  const auto count_live = [] {
    return std::ranges::count(report(), ResourceInfo::State::live, &ResourceInfo::state);
  };
  drain();
  const auto live_before = count_live();
  std::atomic<int> owners{0};
  std::atomic<int> succeeded{0};
  {
    Shelf<Buffer> buffers;
    Shelf<Stream> streams;
    Shelf<Event> events;
    Shelf<Kernel> kernels;
    Shelf<GraphDefinition> definitions;
    Shelf<Graph> graphs;
    VirtualMemoryResource virtual_memory(device);
    PinnedMemoryResource pinned_pool(PinnedMemoryResourceOptions{.max_size = 1 << 26});
    Shelf<std::shared_ptr<DeviceMemoryResource>> pools;
    const auto new_pool = [&] {
      return std::make_shared<DeviceMemoryResource>(device, DeviceMemoryResourceOptions{.max_size = 1 << 26});
    };
    const auto allocate = [&](unsigned i, unsigned j) {
      const Stream stream = streams.get(j);
      Buffer buffer = pools.get(j)->allocate(kBytes, stream);
      launch(stream, config, fill, buffer, 0);
      stream.sync();
      buffers.put(i, std::move(buffer));
    };
    const auto borrow = [&](unsigned i, unsigned j) {
      const Buffer memory = buffers.get(j).slice(0, kBytes);
      ++owners;
      const Owner owner(&owners, [memory](auto* count) { --*count; });
      buffers.put(i, Buffer::from_handle(memory.handle(), kBytes, owner));
    };
    const auto close = [](const Handle& handle, unsigned j) { handle.close({.wait = j % 2 == 0}); };
    const auto run = [&](unsigned i, unsigned j) {
      launch(streams.get(i), config, kernels.get(i / 3), buffers.get(j), 0);
    };
    const std::vector<std::function<void(unsigned, unsigned)>> steps{
        run,
        run,
        run,
        allocate,
        allocate,
        borrow,
        [&](unsigned i, unsigned j) {
          const Stream stream = streams.get(j);
          Buffer buffer = j % 4 == 0 ? virtual_memory.allocate(kBytes) : pinned_pool.allocate(kBytes, stream);
          stream.sync();
          buffers.put(i, std::move(buffer));
        },
        [&](unsigned i, unsigned j) {
          const GraphDefinition earlier = definitions.put(i, definition_of(kernels.get(j), buffers.get(j)));
          if (j % 4 == 0) close(earlier, j / 4);
        },
        [&](unsigned i, unsigned j) {
          const Graph earlier = graphs.put(i, definitions.get(j).instantiate());
          if (j % 4 == 0) close(earlier, j / 4);
        },
        [&](unsigned i, unsigned j) { graphs.get(i).update(definitions.get(j)); },
        [&](unsigned i, unsigned j) { graphs.get(i).launch(streams.get(j)); },
        [&](unsigned i, unsigned) { buffers.put(i, pinned()); },
        [&](unsigned i, unsigned j) { buffers.put(i, buffers.get(j).slice(0, kBytes)); },
        [&](unsigned i, unsigned j) { close(buffers.get(i), j); },
        [&](unsigned i, unsigned j) {
          const Stream stream = streams.get(j);
          device.allocate(kBytes, stream).copy_from(buffers.get(i).slice(0, kBytes), stream);
        },
        [&](unsigned i, unsigned j) { buffers.get(i).record_use(streams.get(j)); },
        [&](unsigned i, unsigned j) {
          const Stream stream = streams.get(i);
          launch(stream, config, fill, device.allocate(kBytes << j % 3, stream), 1);
        },
        [&](unsigned i, unsigned) { streams.put(i, device.create_stream()); },
        [&](unsigned i, unsigned j) { close(streams.put(i, device.create_stream()), j); },
        [&](unsigned i, unsigned j) { events.put(i, streams.get(j).record()); },
        [&](unsigned i, unsigned j) { streams.get(j).record(events.get(i)); },
        [&](unsigned i, unsigned j) { streams.get(j).wait(events.get(i)); },
        [&](unsigned i, unsigned j) { j % 4 == 0 ? close(events.get(i), j / 4) : events.get(i).sync(); },
        [&](unsigned i, unsigned j) { streams.get(j).callback([&buffers, i] { buffers.put(i, {}); }); },
        [&](unsigned i, unsigned j) {
          if (j % 8 == 0) close(*pools.put(i, new_pool()), j / 8);
        },
        [&](unsigned i, unsigned j) {
          if (j % 8 == 0) close(kernels.put(i, fresh_code().get_kernel("gate")), j / 8);
        },
        [&](unsigned, unsigned j) {
          j % 4 == 0 ? void(drain()) : j % 4 == 1 ? device.sync() : void(report());
        },
    };
    for (unsigned i = 0; i < 3; ++i) {
      pools.put(i, new_pool());
      streams.put(i, device.create_stream());
      definitions.put(i, definition_of(gate, result));
      kernels.put(i, fresh_code().get_kernel("gate"));
    }

    std::latch start(kThreads);
    const auto work = [&](unsigned seed) {
      std::minstd_rand random(seed);
      start.arrive_and_wait();
      for (int step = 0; step < kSteps; ++step) {
        const auto& chosen = steps[random() % steps.size()];
        const unsigned i = random();
        try {
          chosen(i, random());
          ++succeeded;
        } catch (const ClosedError&) {  // NOLINT(bugprone-empty-catch): another thread came first.
        } catch (const std::exception& error) {
          FAIL() << error.what();
        }
      }
    };
    std::vector<std::jthread> threads;
    for (unsigned seed = 1; seed <= kThreads; ++seed) threads.emplace_back(work, seed);
    threads.clear();
    device.sync();
  }
  EXPECT_TRUE(drain().empty());
  EXPECT_EQ(owners, 0);
  EXPECT_EQ(count_live(), live_before);
  EXPECT_GT(succeeded, kThreads * kSteps / 2);
}

// It is older than the driver, so it is destroyed after the driver's own exit handlers have run.
std::vector<Handle> g_oldest;
thread_local std::vector<Handle> t_kept;

class ContractDeathTest : public Contract {
 protected:
  // The child starts the program anew, since a fork has no CUDA.
  ContractDeathTest() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  void keep_every_kind(std::vector<Handle>& place) const {
    for (const Kind& kind : kinds()) place.push_back(kind.make());
  }
  Buffer loud(const char* text) const {
    const auto say = [text](void*) { std::fputs(text, stderr); };
    return Buffer::from_handle(result.handle(), kBytes, Owner(result.data<int>(), say));
  }
};

TEST_F(ContractDeathTest, StaticsAndThreadLocalsMayHoldAnything) {
  const auto program = [&] {
    set_warning_sink({});
    static std::vector<Handle> youngest;
    std::thread([&] {
      keep_every_kind(t_kept);
      t_kept.push_back(loud("thread "));
    }).join();
    for (auto* place : {&g_oldest, &youngest, &t_kept}) keep_every_kind(*place);
    t_kept.push_back(loud("main "));
    youngest.push_back(loud("static"));
    device.sync();
    std::exit(3);
  };
  EXPECT_EXIT(program(), ::testing::ExitedWithCode(3), "^thread main static$");
}

TEST_F(ContractDeathTest, AStuckKernelHoldsUpNoExitAndKeepsWhatItUses) {
  const auto program = [&] {
    set_warning_sink({});
    static std::vector<Handle> kept;
    keep_every_kind(kept);
    const Buffer in_use = loud("released under its kernel");
    alarm(15);
    shut(b);
    launch(b, config, fill, in_use, 1);
    in_use.close();
    std::exit(0);
  };
  EXPECT_EXIT(program(), ::testing::ExitedWithCode(0), "^$");
}

TEST_F(Contract, AForkedChildReleasesNothingAndIsToldWhy) {
  auto [buffer, owner] = owned(6);
  const pid_t child = fork();
  if (child == 0) {
    bool told = false;
    try {
      launch(a, config, fill, buffer, 1);
    } catch (const Error& error) {
      told = std::string_view(error.what()).find("fork") != std::string_view::npos;
    }
    buffer.close({.wait = true});
    _exit(told && drain().empty() && !owner.expired() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(read(buffer), std::set{6});
}

}  // namespace
}  // namespace tenure::test
