// The contract holds for objects that are used over and over.
#include <algorithm>
#include <future>
#include <latch>
#include <thread>

#include "rig.hpp"
#include "tenure/testing.hpp"

namespace tenure::test {
namespace {

class Loops : public Rig {
 protected:
  void use_often(const Stream& stream, const Buffer& buffer) const {
    for (int round = 0; round < 3; ++round) launch(stream, config, copy, result, buffer);
    stream.sync();
  }
  void expect_a_launch_to_run_and_keep(Watched seven) const {
    shut(b);
    launch(b, config, copy, result, std::exchange(seven.buffer, {}));
    EXPECT_FALSE(seven.owner.expired());
    open();
    b.sync();
    EXPECT_TRUE(seven.owner.expired());
    EXPECT_EQ(results(), std::set{7});
  }
  static std::ptrdiff_t listed_events() { return std::ranges::count(report(), "Event", &ResourceInfo::kind); }
};

TEST_F(Loops, TheLastOfManyLaunchesKeepsItsBuffer) {
  auto [buffer, owner] = owned(7);
  use_often(b, buffer);
  shut(b);
  launch(b, config, copy, result, buffer);
  buffer.close();
  EXPECT_THROW(launch(b, config, copy, result, buffer), ClosedError);
  EXPECT_FALSE(owner.expired());
  open();
  b.sync();
  EXPECT_TRUE(owner.expired());
}

TEST_F(Loops, ABufferThatComesBackFromAnotherStreamWaitsForBoth) {
  auto [buffer, owner] = owned(7);
  const Buffer other = filled(0);
  use_often(b, buffer);
  shut(a);
  launch(a, config, copy, other, buffer);
  use_often(b, buffer);
  buffer.close();
  EXPECT_FALSE(owner.expired());
  open();
  a.sync();
  EXPECT_TRUE(owner.expired());
}

TEST_F(Loops, ACloseThatRacesALoopFollowsItsLastLaunch) {
  for (int round = 0; round < 200; ++round) {
    std::promise<int> at_release;
    const auto note = [&](const int* value) { at_release.set_value(*value); };
    const Buffer buffer = Buffer::from_handle(result.handle(), kBytes, Owner(result.data<int>(), note));
    std::latch looping(4);
    std::jthread closer([&] {
      looping.wait();
      buffer.close();
    });
    int launched = 0;
    try {
      for (;; ++launched) {
        launch(b, {.grid = 1, .block = 1}, fill, buffer, launched + 1);
        if (launched < 4) looping.count_down();
      }
    } catch (const ClosedError&) {
      closer.join();
    }
    b.sync();
    ASSERT_EQ(at_release.get_future().get(), launched);
  }
}

TEST_F(Loops, NodesOfOneLaunchKeepItsBufferUntilTheLastIsGone) {
  for (const bool captured : {false, true}) {
    auto [buffer, owner] = owned(7);
    const Buffer replacement = filled(1);
    GraphDefinition definition;
    if (captured) {
      const GraphBuilder builder = b.create_graph_builder().begin_building();
      for (int node = 0; node < 3; ++node) launch(builder, config, copy, result, buffer);
      definition = builder.end_building().graph_definition();
    } else {
      for (int node = 0; node < 3; ++node) definition.launch(config, copy, result, buffer);
    }
    buffer.close();
    const std::vector<GraphNode> nodes = definition.nodes();
    ASSERT_EQ(nodes.size(), 3U);
    nodes[0].destroy();
    nodes[2].as<KernelNode>().update(config, copy, result, replacement);
    EXPECT_FALSE(owner.expired());
    nodes[1].destroy();
    EXPECT_TRUE(owner.expired());

    auto [next, next_owner] = owned(2);
    const GraphNode last = definition.launch(config, copy, result, std::exchange(next, {}));
    EXPECT_FALSE(next_owner.expired());
    last.destroy();
    EXPECT_TRUE(next_owner.expired());
  }
}

TEST_F(Loops, ACaptureRefusesABufferThatItKeepsOnceThatIsClosed) {
  const Buffer buffer = owned(7).buffer;
  const GraphBuilder builder = b.create_graph_builder().begin_building();
  launch(builder, config, copy, result, buffer);
  buffer.close();
  EXPECT_THROW(launch(builder, config, copy, result, buffer), ClosedError);
  EXPECT_EQ(builder.end_building().graph_definition().nodes().size(), 1U);
}

TEST_F(Loops, WorkAfterACaptureRunsAndKeepsItsBuffer) {
  Watched seven = owned(7);
  {
    const GraphBuilder builder = b.create_graph_builder().begin_building();
    launch(b, config, copy, result, seven.buffer);
  }
  expect_a_launch_to_run_and_keep(std::move(seven));
}

TEST_F(Loops, WorkAfterACaptureThatEndedInErrorsKeepsItsBuffer) {
  Watched seven = owned(7);
  const GraphBuilder builder = b.create_graph_builder().begin_building();
  const testing::Fail asking("cuStreamGetCaptureInfo");
  EXPECT_THROW(builder.end_building(), CudaError);
  builder.close();
  expect_a_launch_to_run_and_keep(std::move(seven));
}

TEST_F(Loops, AnEventThatIsUsedAgainStandsForTheNewWorkAlone) {
  const Event earlier = b.record();
  b.record().sync();
  shut(b);
  std::vector<Event> later(20);
  for (Event& event : later) event = b.record();
  EXPECT_TRUE(earlier.is_done());
  EXPECT_TRUE(std::ranges::none_of(later, &Event::is_done));
  later[0].close();
  EXPECT_EQ(std::ranges::count(later, true, &Event::is_closed), 1);
  later.clear();
  EXPECT_FALSE(b.record().is_closed());
}

TEST_F(Loops, DroppedEventsAreUnlistedAndGoWithADrain) {
  drain();
  const auto before = listed_events();
  const testing::CallCounter counter;
  std::vector<Event> events(20);
  for (Event& event : events) event = b.record();
  EXPECT_EQ(listed_events(), before + 20);
  std::thread([&] { events.clear(); }).join();
  EXPECT_EQ(listed_events(), before);
  b.sync();
  drain();
  EXPECT_EQ(counter.counts().at("cuEventDestroy"), counter.counts().at("cuEventCreate"));
}

}  // namespace
}  // namespace tenure::test
