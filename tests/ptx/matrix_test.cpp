// What the oracle cannot show, since a GPU leaves it undefined.
#include "fixture.hpp"

namespace sim::ptx::test {
namespace {

std::optional<Fault> run_warp(Device& device, std::string_view body, std::uint32_t threads = 32) {
  return device.run(kernel(body, ".shared .align 16 .b8 s[128];"), {.block = {threads, 1, 1}});
}

TEST(Matrix, WaitsForLanesThatAreStillInALoop) {
  Device device;
  EXPECT_TRUE(ran(run_warp(device, R"(
    mov.u32 %r1, 0;
    again: nanosleep.u32 1; add.u32 %r1, %r1, 1; setp.le.u32 %p1, %r1, %r0; @%p1 bra again;
    movmatrix.sync.aligned.m8n8.trans.b16 %r2, %r1;
    mad.wide.u32 %rd1, %r0, 4, %rd0; st.u32 [%rd1], %r2;)")));
  EXPECT_EQ(device.memory[3], 25U | 29U << 16);
}

TEST(Matrix, NeedsAWholeWarp) {
  Device device;
  constexpr std::string_view kLoad = "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r1}, [s];";
  EXPECT_TRUE(ran(run_warp(device, kLoad)));
  EXPECT_TRUE(faulted(run_warp(device, kLoad, 31), Fault::Kind::illegal_instruction, "all 32 threads"));
  EXPECT_TRUE(ran(run_warp(device, "setp.gt.u32 %p1, %r0, 99; @%p1 " + std::string(kLoad), 31)));
}

TEST(Matrix, ChecksTheAddressesThatItUsesAndNoOthers) {
  Device device;
  const auto load = [&](const std::string& form, const std::string& registers, int step) {
    return run_warp(device, "mad.lo.u32 %r1, %r0, " + std::to_string(step) +
                                ", s; ldmatrix.sync.aligned.m8n8." + form + ".shared.b16 " + registers +
                                ", [%r1];");
  };
  EXPECT_TRUE(ran(load("x1", "{%r2}", 16)));
  EXPECT_TRUE(faulted(load("x2", "{%r2, %r3}", 16), Fault::Kind::illegal_address, "thread (8, 0, 0)"));
  EXPECT_TRUE(faulted(load("x1", "{%r2}", 8), Fault::Kind::misaligned_address, "thread (1, 0, 0)"));
  EXPECT_TRUE(faulted(run_warp(device, "stmatrix.sync.aligned.m8n8.x1.b16 [%rd0], {%r0};"),
                      Fault::Kind::illegal_address, "not in shared memory"));
  const std::string store = "wmma.store.d.sync.aligned.row.m16n16k16.f16 [%rd0], {%r0, %r0, %r0, %r0}, ";
  EXPECT_TRUE(ran(run_warp(device, store + "32;")));
  EXPECT_TRUE(faulted(run_warp(device, store + "40;"), Fault::Kind::illegal_address, "write"));
}

}  // namespace
}  // namespace sim::ptx::test
