// The road to the stream, seen from inside.
#include <future>
#include <thread>

#include "interop/export.hpp"
#include "rig.hpp"
#include "stream/stream.hpp"
#include "tenure/testing.hpp"

namespace tenure::test {
namespace {

using detail::StreamImpl;
using detail::Timeline;
using Queue = Rig;

TEST_F(Queue, WorkThatIsNumberedButNotIssuedHasNotEnded) {
  const auto stream = StreamImpl::resolve(b);
  Timeline& timeline = stream->timeline();
  std::unique_lock submitting(timeline.submission_mutex);
  const std::uint64_t number = timeline.take_number();
  const auto progress = [&] {
    return std::async(std::launch::async,
                      [&] {
                        b.sync();
                        return timeline.query_progress(number, Timeline::Effort::query);
                      })
        .get();
  };
  EXPECT_EQ(progress(), Timeline::Progress::pending);
  EXPECT_FALSE(timeline.is_ordered_after({&timeline, number}));
  EXPECT_FALSE(timeline.mark_issued());
  submitting.unlock();
  EXPECT_EQ(progress(), Timeline::Progress::ended);
}

TEST_F(Queue, AFreeDoesNotWaitForAThreadThatIsHeldUpOnItsStream) {
  const Buffer buffer = device.allocate(kBytes, b);
  drain();
  const testing::CallCounter counter;
  {
    const auto held_up = StreamImpl::resolve(b)->queue().pause();
    std::thread([&] { buffer.close(); }).join();
    EXPECT_FALSE(counter.counts().contains("cuMemFreeAsync"));
  }
  EXPECT_TRUE(drain().empty());
  EXPECT_EQ(counter.counts().at("cuMemFreeAsync"), 1U);
}

TEST_F(Queue, AnExportFollowsPendingWorkWhileAnotherThreadIsSubmittingThere) {
  const Buffer buffer = filled(1);
  a.sync();
  shut(b);
  launch(b, config, fill, buffer, 7);
  buffer.record_use(b);
  {
    const auto submitting = StreamImpl::resolve(b)->queue().pause();
    std::thread([&] { EXPECT_TRUE(detail::hand_over(buffer, a)); }).join();
  }
  launch(a, config, copy, result, buffer);
  open();
  a.sync();
  EXPECT_EQ(results(), std::set{7});
}

TEST_F(Queue, AnOperationThatIsDeclinedLeavesNoTrace) {
  const auto stream = StreamImpl::resolve(b);
  const std::uint64_t numbered = stream->timeline().numbered();
  const GraphBuilder builder = b.create_graph_builder().begin_building();
  const testing::CallCounter counter;
  EXPECT_TRUE(stream->queue().submit({detail::op::Free{result.handle()}}).is_declined());
  EXPECT_FALSE(counter.counts().contains("cuMemFreeAsync"));
  EXPECT_EQ(stream->timeline().numbered(), numbered);
}

}  // namespace
}  // namespace tenure::test
