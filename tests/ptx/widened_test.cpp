#include "fixture.hpp"

namespace sim::ptx::test {
namespace {

// Runs `body` where shared memory holds the bytes 0x81, 0x82 and so on, `size` of them. It leaves %r7 in
// the device's memory.
std::optional<Fault> run_with(Device& device, std::size_t size, std::string_view body) {
  std::string text;
  for (std::size_t i = 0; i < size; ++i)
    text += "st.shared.u8 [s+" + std::to_string(i) + "], " + std::to_string(0x81 + i) + "; ";
  text.append(body).append(" st.u32 [%rd0], %r7;");
  return device.run(kernel(text, ".extern .shared .align 16 .b8 s[];"), {.dynamic_shared_bytes = size});
}

struct WidenedCase {
  std::size_t size;
  std::string_view body;
  std::uint32_t result;
};

constexpr WidenedCase kCases[] = {
    {12, "ld.shared.v4.u32 {%r1, %r2, %r3, %r4}, [s]; sub.u32 %r7, %r3, %r1;", 0x08080808},
    {12, "ld.shared.v4.u32 {%r1, _, %r7, _}, [s];", 0x8C8B8A89},
    {3, "ld.shared.v4.s8 {%r1, %r2, %r7, %r4}, [s];", 0xFFFFFF83},
    {6, "ld.shared.v2.u32 {%r1, %r2}, [s]; cvt.u32.u16 %r7, %r2;", 0x8685},
    {6, "{ .reg .b16 a, b; ld.shared.v2.u32 {%r1, %r2}, [s]; mov.b32 {a, b}, %r2; cvt.s32.s16 %r7, a; }",
     0xFFFF8685},
    {3, "ld.shared.u32 %r1, [s]; shr.u32 %r2, %r1, 16; add.s32 %r3, %r2, %r1; and.b32 %r7, %r3, 255;", 4},
    {3, "ld.shared.u32 %r1, [s]; bfe.s32 %r7, %r1, 12, 8;", 0x38},
    {3, "ld.shared.u32 %r1, [s]; shl.b32 %r7, %r1, 8;", 0x83828100},
    {3, "ld.shared.u32 %r1, [s]; prmt.b32 %r7, %r1, 0, 0x4A02;", 0x00FF8183},
    {3, "ld.shared.u32 %r1, [s]; shr.s32 %r2, %r1, 16; st.shared.u8 [s], %r2; ld.shared.u8 %r7, [s];", 0x83},
    // The loop carries the third byte to where it is used.
    {3,
     "ld.shared.u32 %r1, [s]; mov.u32 %r2, 0; again: and.b32 %r7, %r2, 255; shr.u32 %r2, %r1, 16; "
     "setp.eq.u32 %p1, %r7, 0; @%p1 bra again;",
     0x83},
};

TEST(WidenedLoad, MayEndOutsideAnArrayWithBytesThatNothingUses) {
  for (const auto& [size, body, result] : kCases) {
    Device device;
    EXPECT_TRUE(ran(run_with(device, size, body))) << body;
    EXPECT_EQ(device.memory[0], result) << body;
  }
}

TEST(WidenedLoad, IsReportedIfAByteThatIsUsedLiesOutside) {
  Device device;
  for (const auto& [size, body, result] : kCases)
    EXPECT_TRUE(faulted(run_with(device, size - 1, body), Fault::Kind::illegal_address, "read")) << body;
  for (std::string_view body : {"ld.shared.u32 %r1, [s]; shr.s32 %r2, %r1, 16; and.b32 %r7, %r2, 0x100FF;",
                                "ld.volatile.shared.v4.u8 {%r1, %r2, %r7, %r4}, [s];",
                                "ld.shared.v4.u8 {%r7, %r2, %r3, %r4}, [s];"}) {
    EXPECT_TRUE(faulted(run_with(device, 3, body), Fault::Kind::illegal_address, "read")) << body;
  }
}

TEST(WidenedLoad, MustStillBeAligned) {
  Device device;
  EXPECT_TRUE(faulted(run_with(device, 20, "ld.shared.v4.u32 {%r1, %r2, %r7, %r4}, [s+8];"),
                      Fault::Kind::misaligned_address, "16 bytes"));
}

}  // namespace
}  // namespace sim::ptx::test
