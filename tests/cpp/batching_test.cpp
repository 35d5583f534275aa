// Batching through the C++ API, and its meeting with the timeline.
#include <stdexcept>
#include <thread>

#include "base/wait.hpp"
#include "rig.hpp"
#include "stream/stream.hpp"
#include "tenure/testing.hpp"

namespace tenure::test {
namespace {

using Batching = Rig;

// How many operations the stream has handed to the driver while it was asked to batch.
std::uint64_t handed_over(const Stream& stream) {
  const BatchCounters counters = stream.batch_counters();
  const auto& [on_stream, unsuitable, first_of_kind, too_few, no_graph, refused] = counters.direct;
  return counters.batched + on_stream + unsuitable + first_of_kind + too_few + no_graph + refused;
}

TEST_F(Batching, AScopeRunsALoopWithTemporariesAsGraphs) {
  Buffer value = filled(7);
  {
    const auto scope = a.batch();
    for (int step = 0; step < 500; ++step) {
      Buffer next = device.allocate(kBytes, a);
      launch(a, config, copy, next, value);
      value = std::move(next);
    }
  }
  EXPECT_EQ(handed_over(a), 500U);
  EXPECT_GT(a.batch_counters().batched, 0U);
  EXPECT_EQ(read(value), std::set{7});
}

TEST_F(Batching, ScopesNestAndAnExceptionHandsTheHeldWorkOver) {
  const auto outer = b.batch();
  launch(b, config, fill, result, 1);
  try {
    const BatchScope inner(b);
    launch(b, config, fill, result, 2);
    throw std::runtime_error("leaving the scope");
  } catch (const std::runtime_error&) {
    EXPECT_EQ(handed_over(b), 2U);
  }
  const testing::CallCounter counter;
  launch(b, config, fill, result, 3);
  EXPECT_FALSE(counter.counts().contains("cuLaunchKernelEx"));
  b.sync();
  EXPECT_EQ(results(), std::set{3});
}

TEST_F(Batching, AnExposedStreamHoldsWorkOnlyUnderAPromise) {
  const Stream stream = device.create_stream({.batch = true});
  ASSERT_NE(stream.handle(), nullptr);
  launch(stream, config, fill, result, 1);
  {
    const auto scope = stream.batch({.will_flush = true});
    launch(stream, config, fill, result, 2);
    launch(stream, config, fill, result, 3);
    stream.flush();
    EXPECT_EQ(stream.batch_counters().direct.too_few, 1U);
  }
  launch(stream, config, fill, result, 4);
  EXPECT_EQ(stream.batch_counters().direct.stream, 2U);
  stream.sync();
  EXPECT_EQ(results(), std::set{4});
}

TEST_F(Batching, APollForHeldWorkFindsOutAboutTheWorkBeforeIt) {
  const auto scope = b.batch();
  const auto stream = detail::StreamImpl::resolve(b);
  detail::Timeline& timeline = stream->timeline();
  launch(b, config, fill, result, 1);
  const std::uint64_t earlier = timeline.issued();
  // The lock keeps the timer from issuing what counts as held here.
  const auto paused = stream->queue().pause();
  const std::uint64_t held = timeline.take_number();
  timeline.mark_held(earlier);
  std::thread([&] {
    const auto has_ended = [&] {
      timeline.query_progress(held, detail::Timeline::Effort::poll);
      return timeline.has_ended(earlier);
    };
    EXPECT_TRUE(detail::wait_until(has_ended, std::chrono::seconds(10)));
  }).join();
  EXPECT_FALSE(timeline.has_ended(held));
  EXPECT_FALSE(timeline.mark_issued());
}

}  // namespace
}  // namespace tenure::test
