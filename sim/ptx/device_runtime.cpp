#include "ptx/device_runtime.hpp"

namespace sim::ptx {
namespace {

// A grid's handle is the address of its workspace, which only a cooperative launch has.
constexpr std::string_view kGetHandle = R"(
.visible .func (.param .b64 result) cudaCGGetIntrinsicHandle(.param .b32 scope) {
  .reg .b32 low, high;
  .reg .b64 handle;
  mov.u32 high, %envreg1;
  mov.u32 low, %envreg2;
  mov.b64 handle, {low, high};
  st.param.b64 [result], handle;
})";

// The first thread of each block adds to a counter. The first block adds so much that the highest bit changes
// when the last block arrives. Cooperative groups use the counter in the same way, so the two can be mixed.
constexpr std::string_view kSynchronize = R"(
.visible .func (.param .b32 result) cudaCGSynchronize(.param .b64 group, .param .b32 flags) {
  .reg .pred p;
  .reg .b32 rank, step, before, now;
  .reg .b64 handle;
  ld.param.b64 handle, [group];
  setp.eq.u64 p, handle, 0;
  @p trap;
  barrier.sync 0;
  lop3.b32 rank, %tid.x, %tid.y, %tid.z, 0xFE;
  setp.ne.u32 p, rank, 0;
  @p bra done;
  mul.lo.u32 step, %nctaid.x, %nctaid.y;
  mul.lo.u32 step, step, %nctaid.z;
  sub.u32 step, 0x80000001, step;
  lop3.b32 rank, %ctaid.x, %ctaid.y, %ctaid.z, 0xFE;
  setp.eq.u32 p, rank, 0;
  selp.u32 step, step, 1, p;
  atom.release.gpu.add.u32 before, [handle+4], step;
wait:
  ld.acquire.gpu.u32 now, [handle+4];
  xor.b32 now, now, before;
  setp.ge.s32 p, now, 0;
  @p bra wait;
done:
  barrier.sync 0;
  st.param.b32 [result], 0;
})";

}  // namespace

std::string_view device_runtime_definition(std::string_view name) {
  if (name == "cudaCGGetIntrinsicHandle") return kGetHandle;
  return name == "cudaCGSynchronize" ? kSynchronize : "";
}

bool is_of_device_runtime(std::string_view name) {
  const bool api = name.starts_with("cuda") && name.size() > 4 && name[4] >= 'A' && name[4] <= 'Z';
  return api || name.starts_with("__cudaCDP");
}

}  // namespace sim::ptx
