#include <future>
#include <thread>

#include "rig.hpp"

namespace tenure::test {
namespace {

using Runtime = Rig;

// Hands out one block of its own, and notes when that comes back.
class OneBlock final : public MemoryResource {
 public:
  explicit OneBlock(Buffer block) : block_(std::move(block)) {}

  Buffer allocate(std::size_t size, const Stream& stream) override {
    return Buffer::from_handle(block_.handle(), size, shared_from_this(), stream);
  }
  void deallocate(CUdeviceptr address, std::size_t /*size*/, const Stream& /*stream*/) override {
    returned = address;
    if (fails) throw std::runtime_error("cannot free");
  }

  std::atomic<CUdeviceptr> returned{0};
  bool fails = false;

 private:
  Buffer block_;
};

TEST_F(Runtime, ClosingUnderARunningKernelIsSafe) {
  const Buffer buffer = filled(7);
  b.wait(a);
  shut(b);
  launch(b, config, copy, result, buffer);
  buffer.close();
  const std::vector<Buffer> others{filled(9), filled(9), filled(9)};
  a.sync();
  open();
  b.sync();
  EXPECT_EQ(results(), std::set{7});
}

TEST_F(Runtime, AnOwnerLivesUntilItsKernelEndsAndNoLonger) {
  auto [buffer, owner] = owned(7);
  shut(b);
  launch(b, config, copy, result, buffer);
  buffer = {};
  EXPECT_FALSE(owner.expired());
  open();
  b.sync();
  EXPECT_TRUE(owner.expired());
}

TEST_F(Runtime, ReleaseFollowsWithNoCallAtAll) {
  std::promise<void> released;
  const Buffer memory = filled(1);
  a.sync();
  shut(b);
  launch(
      b, config, copy, result,
      Buffer::from_handle(memory.handle(), kBytes, Owner(&released, [](auto* done) { done->set_value(); })));
  const auto future = released.get_future();
  EXPECT_EQ(future.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
  open();
  EXPECT_EQ(future.wait_for(std::chrono::seconds(20)), std::future_status::ready);
  drain();
}

TEST_F(Runtime, CopiesOfAHandleAreOneObject) {
  const Buffer first = filled(1);
  Buffer second;
  second = first;
  second.close();
  EXPECT_TRUE(first.is_closed());
  EXPECT_THROW(launch(a, config, fill, first, 1), ClosedError);
  EXPECT_THROW(launch(a, config, fill, Buffer(), 1), ClosedError);
}

TEST_F(Runtime, AUsersResourceGetsItsMemoryBackAfterTheWork) {
  const Buffer block = filled(0);
  const auto resource = std::make_shared<OneBlock>(block);
  shut(a);
  launch(a, config, fill, resource->allocate(kBytes, a), 3);
  EXPECT_EQ(resource->returned, 0U);
  open();
  a.sync();
  EXPECT_EQ(resource->returned, block.handle());
  EXPECT_THROW(resource->device_id(), NotImplementedError);
}

TEST_F(Runtime, CloseThrowsWhatADestructorReports) {
  const auto resource = std::make_shared<OneBlock>(filled(0));
  resource->fails = true;
  const Buffer closed = resource->allocate(kBytes, a);
  EXPECT_THROW(closed.close(), std::runtime_error);
  EXPECT_NO_THROW(closed.close());
  EXPECT_TRUE(take_warnings().empty());

  resource->allocate(kBytes, a);
  EXPECT_EQ(take_warnings(), std::vector<std::string>{"releasing a Buffer failed: cannot free"});
}

TEST_F(Runtime, NumbersAreConvertedToWhatTheKernelTakes) {
  result.fill(1.5F, a);
  launch(a, config, scale, result, 2);
  launch(a, config, scale, result.data<float>(), 0.5);
  a.sync();
  EXPECT_EQ(*result.data<float>(), 1.5F);
  EXPECT_THROW(launch(a, config, fill, result, std::size_t{1} << 40), std::overflow_error);
  EXPECT_THROW(launch(a, config, fill, result, 0.5), ArgumentError);
  EXPECT_THROW(launch(a, config, fill, result), ArgumentError);
  EXPECT_THROW(launch(a, {.grid = -1, .block = 1}, fill, result, 1), std::invalid_argument);
}

TEST_F(Runtime, ASliceKeepsTheWhole) {
  auto [buffer, owner] = owned(4);
  Buffer part = buffer.slice(0, kBytes);
  EXPECT_THROW(buffer.slice(1, kBytes), std::out_of_range);
  buffer.close();
  EXPECT_EQ(read(part), std::set{4});
  EXPECT_FALSE(owner.expired());
  part = {};
  EXPECT_TRUE(owner.expired());
}

TEST_F(Runtime, ACallbackRunsInOrderAndMayDropButNotCallCuda) {
  Watched watched = owned();
  int seen = 0;
  launch(a, config, fill, result, 6);
  a.callback([&] {
    seen = *result.data<int>();
    watched.buffer = {};
    b.sync();
  });
  a.sync();
  EXPECT_EQ(seen, 6);
  EXPECT_TRUE(watched.owner.expired());
  const auto warnings = take_warnings();
  ASSERT_EQ(warnings.size(), 1U);
  EXPECT_NE(warnings[0].find("a host callback may not call CUDA"), std::string::npos);
}

TEST_F(Runtime, ALongChainOfOwnersIsReleasedWithoutRecursion) {
  auto [buffer, owner] = owned();
  for (int link = 0; link < 100000; ++link) {
    buffer = Buffer::from_handle(buffer.handle(), kBytes, std::make_shared<Buffer>(buffer));
  }
  EXPECT_FALSE(owner.expired());
  buffer = {};
  EXPECT_TRUE(owner.expired());
}

TEST_F(Runtime, ADeviceScopeRestoresTheEarlierContext) {
  if (!on_simulator()) GTEST_SKIP() << "needs two devices";
  {
    const DeviceScope scope{Device(1)};
    EXPECT_EQ(Device(), Device(1));
  }
  EXPECT_EQ(Device(), device);
}

TEST_F(Runtime, AThreadsEndLetsGoOfItsGreenContext) {
  const SMGroup group{.count = 16};
  const Context context = device.create_context({{device.resources().sm().split({&group, 1}).groups[0]}});
  std::thread([&] {
    device.set_current(context);
    context.close();
    const Stream stream = device.create_stream();
    EXPECT_EQ(stream.resources().sm().sm_count(), 16);
    launch(stream, config, fill, result, 7);
  }).join();
  drain();
  EXPECT_EQ(results(), std::set{7});
  for (const ResourceInfo& info : report()) EXPECT_NE(info.name, "green");
}

}  // namespace
}  // namespace tenure::test
