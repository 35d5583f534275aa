#include "rig.hpp"

namespace tenure::test {
namespace {

using Checkpoints = Rig;
using checkpoint::Process;
using checkpoint::ProcessState;

TEST_F(Checkpoints, ADropTakesEffectAfterTheUnlock) {
  if (!on_simulator() || driver_info().version < 12080) GTEST_SKIP() << "needs the simulator, as CUDA 12.8";
  const Process process = Process::current();
  const Buffer kept = filled(3);
  auto [buffer, owner] = owned();
  process.lock();
  process.checkpoint();
  buffer = {};
  EXPECT_FALSE(owner.expired());
  EXPECT_THROW(a.sync(), Error);
  EXPECT_EQ(process.state(), ProcessState::checkpointed);
  process.restore();
  process.unlock();
  EXPECT_EQ(read(kept), std::set{3});
  EXPECT_TRUE(owner.expired());
}

TEST_F(Checkpoints, BadArgumentsAreRefused) {
  EXPECT_THROW(Process(0), std::invalid_argument);
  EXPECT_THROW(Process::current().lock(std::chrono::milliseconds(-1)), std::invalid_argument);
  EXPECT_THROW(Process::current().restore({{"0", "1"}}), std::invalid_argument);
}

}  // namespace
}  // namespace tenure::test
