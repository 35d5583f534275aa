// The allocator against a model: random allocations, uses, waits and drops, over several threads and streams.
// One stream batches, and others may reach another.
#include <map>
#include <random>
#include <thread>

#include "memory/buffer.hpp"
#include "rig.hpp"
#include "stream/stream.hpp"

namespace tenure::test {
namespace {

constexpr std::size_t kThreads = 3;
constexpr std::size_t kStreams = 4;
constexpr std::size_t kSlots = 6;
constexpr int kSteps = 400;
constexpr std::size_t kLargest = 64 << 10;
// A block may be three times the size of its buffer.
constexpr std::size_t kLargestBlock = 3 * kLargest + 1024;
constexpr MemoryBudgets kBudgets{.cached = 256 << 10, .parked = 128 << 10};

// The address ranges of the buffers that the threads hold.
class LiveRanges {
 public:
  void add(const Buffer& buffer) {
    const CUdeviceptr begin = address_of(buffer);
    const std::lock_guard lock(mutex_);
    const auto next = ends_.lower_bound(begin);
    EXPECT_TRUE(next == ends_.end() || begin + buffer.size() <= next->first);
    EXPECT_TRUE(next == ends_.begin() || std::prev(next)->second <= begin);
    ends_.emplace(begin, begin + buffer.size());
  }
  void remove(const Buffer& buffer) {
    const std::lock_guard lock(mutex_);
    ends_.erase(address_of(buffer));
  }

 private:
  // Buffer::handle() would make the runtime more careful with every buffer.
  static CUdeviceptr address_of(const Buffer& buffer) {
    return detail::peek<detail::BufferImpl>(buffer).address;
  }

  std::mutex mutex_;
  std::map<CUdeviceptr, CUdeviceptr> ends_;
};

class Allocator : public Rig {
 protected:
  struct Slot {
    Buffer buffer;
    int value = 0;
    Stream last;  // The stream of its last use.
  };
  // A copy of a buffer's contents, which an early reuse of the buffer would spoil.
  struct Check {
    Buffer copy;
    int value;
  };

  void SetUp() override {
    Rig::SetUp();
    drain();
    outer_budgets_ = memory_budgets();
    while (streams.size() < kStreams) streams.push_back(device.create_stream({.batch = streams.empty()}));
    (void)streams.back().handle();
  }
  void TearDown() override {
    streams.clear();
    set_memory_budgets(outer_budgets_);
    Rig::TearDown();
  }

  void run_steps(unsigned seed, std::vector<Check>& checks) {
    device.set_current();
    std::mt19937 random(seed);
    std::array<Slot, kSlots> slots;
    for (int step = 0; step < kSteps; ++step) {
      Slot& slot = slots[random() % kSlots];
      const Stream& stream = streams[random() % kStreams];
      const auto choice = random() % 16;
      if (slot.buffer.is_closed()) {
        const std::size_t size = kBytes + random() % ((kLargest - kBytes) >> random() % 6);
        slot = {choice < 3 ? pinned(size) : device.allocate(size, stream), static_cast<int>(random()),
                stream};
        ranges.add(slot.buffer);
        if (choice % 4 == 0) (void)slot.buffer.handle();
        launch(stream, config, fill, slot.buffer, slot.value);
      } else if (choice < 5) {
        stream.wait(std::exchange(slot.last, stream));
        launch(stream, config, copy, checks.emplace_back(pinned(), slot.value).copy, slot.buffer);
      } else if (choice < 7) {
        stream.wait(streams[random() % kStreams]);
      } else if (choice < 8) {
        stream.sync();
      } else {
        ranges.remove(slot.buffer);
        if (choice < 10) slot.buffer.close();
        slot = {};
      }
    }
    for (const Slot& slot : slots) {
      if (!slot.buffer.is_closed()) ranges.remove(slot.buffer);
    }
  }

  std::vector<Stream> streams;
  LiveRanges ranges;

 private:
  MemoryBudgets outer_budgets_;
};

TEST_F(Allocator, ABudgetThatIsLeftOutStays) {
  set_memory_budgets(kBudgets);
  set_memory_budgets({.cached = 1});
  EXPECT_EQ(memory_budgets().parked, kBudgets.parked);
  set_memory_budgets({.parked = 2});
  EXPECT_EQ(memory_budgets().cached, 1U);
  EXPECT_EQ(memory_budgets().parked, 2U);
}

TEST_F(Allocator, RandomWorkShowsNoOverlapNoEarlyReuseAndNoBudgetExceeded) {
  set_memory_budgets(kBudgets);
  const std::size_t live_before = memory_stats().live;
  reset_memory_peaks();
  {
    std::array<std::vector<Check>, kThreads> checks;
    {
      std::array<std::jthread, kThreads> threads;
      for (unsigned seed = 0; seed < kThreads; ++seed)
        threads[seed] = std::jthread([&, seed] { run_steps(seed, checks[seed]); });
    }
    device.sync();
    for (const std::vector<Check>& own : checks) {
      EXPECT_FALSE(own.empty());
      for (const Check& check : own) {
        const int* values = check.copy.data<int>();
        EXPECT_EQ(std::set(values, values + kCount), std::set{check.value});
      }
    }
  }
  drain();
  const MemoryStats stats = memory_stats();
  EXPECT_GT(stats.peak_cached, kBudgets.cached / 2);
  EXPECT_LE(stats.peak_cached, kBudgets.cached);
  // A drop never waits, so whatever is live or cached when the budget is reached may still be parked.
  EXPECT_LE(stats.peak_parked, kBudgets.parked + kBudgets.cached + kThreads * kSlots * kLargestBlock);
  EXPECT_EQ(std::tuple(stats.live, stats.parked, stats.cached), std::tuple(live_before, 0U, 0U));
}

TEST_F(Allocator, AnOverlappingLaunchGivesWayOnlyWhileAReusedBlocksLastUserMayRun) {
  const auto stream = detail::StreamImpl::resolve(a);
  const auto needs_barrier = [&] { return stream->reuse_barrier.is_needed(stream->timeline()); };
  const LaunchConfig overlapping{.grid = 1, .block = kCount, .programmatic_stream_serialization = true};
  shut(a);
  for (const bool close : {false, true}) {
    Buffer buffer = filled(1);
    EXPECT_FALSE(needs_barrier());
    if (close) buffer.close();
    buffer = {};
    buffer = device.allocate(kBytes, a);
    EXPECT_TRUE(needs_barrier());
    launch(a, overlapping, fill, buffer, 2);
    EXPECT_FALSE(needs_barrier());
  }
  open();
  a.sync();
  const Buffer idle = device.allocate(kBytes, a);
  EXPECT_FALSE(needs_barrier());
}

}  // namespace
}  // namespace tenure::test
