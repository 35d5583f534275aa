// testing::Gate: a kernel that spins on pinned memory. A host function
// would hold up every other stream's callbacks too.
#include <mutex>
#include <set>

#include "code/kernel.hpp"
#include "lifetime/snapshot.hpp"
#include "stream/stream.hpp"
#include "tenure/launch.hpp"
#include "tenure/memory_resource.hpp"
#include "tenure/object_code.hpp"
#include "tenure/testing.hpp"

namespace tenure {
namespace detail {
namespace {

// Waits while words[0] is `turn`, and sets words[1] if the time runs out first. In PTX, to need no compiler.
constexpr const char* kCode = R"(.version 7.0
.target sm_70
.address_size 64
.visible .entry tenure_gate(.param .u64 words, .param .u32 turn, .param .u64 nanoseconds) {
  .reg .pred %p<2>;
  .reg .b32 %r<3>;
  .reg .b64 %rd<4>;
  ld.param.u64 %rd0, [words];
  ld.param.u32 %r0, [turn];
  ld.param.u64 %rd1, [nanoseconds];
  mov.u64 %rd2, %globaltimer;
WAIT:
  ld.volatile.u32 %r1, [%rd0];
  setp.ne.u32 %p0, %r1, %r0;
  @%p0 bra DONE;
  nanosleep.u32 1000;
  mov.u64 %rd3, %globaltimer;
  sub.u64 %rd3, %rd3, %rd2;
  setp.lt.u64 %p1, %rd3, %rd1;
  @%p1 bra WAIT;
  mov.u32 %r2, 1;
  st.volatile.u32 [%rd0+4], %r2;
DONE:
  ret;
}
)";

// One that cannot be loaded here will say so when it is launched.
void load_every_kernel(ContextState& context) {
  const Snapshot snapshot(Snapshot::Purpose::report);
  for (const Snapshot::Entry& entry : snapshot.entries()) {
    auto* kernel = dynamic_cast<KernelImpl*>(entry.resource);
    if (kernel == nullptr || !kernel->try_hold_alive()) continue;
    const auto held = Hold<KernelImpl>::adopt(kernel);
    const DriverScope scope(&context);
    CUfunction function = nullptr;
    (void)cu::KernelGetFunction.attempt(&function, kernel->handle);
  }
}

}  // namespace

struct GateState {
  std::uint64_t nanoseconds = 0;
  Kernel kernel = ObjectCode(CodeType::ptx, kCode, {.name = "gate"}).get_kernel("tenure_gate");
  Buffer memory = LegacyPinnedMemoryResource().allocate(2 * sizeof(std::uint32_t));
  std::uint32_t* const words = memory.data<std::uint32_t>();
  std::mutex mutex;
  std::set<ContextState*> holding;  // Where it is shut, so that loading would wait for the gate itself.

  // The memory is gone after a reset, and in a forked child.
  bool is_usable() const noexcept {
    return may_release() && Access::record(memory)->context()->recently_alive();
  }
  std::atomic_ref<std::uint32_t> turn() const noexcept { return std::atomic_ref(words[0]); }
  std::atomic_ref<std::uint32_t> expired() const noexcept { return std::atomic_ref(words[1]); }
};

}  // namespace detail

namespace testing {

using namespace detail;

Gate::Gate(std::chrono::duration<double> timeout) {
  if (!(timeout.count() > 0 && timeout <= std::chrono::hours(24)))
    throw std::invalid_argument("a gate's timeout must be more than zero, and at most a day");
  state_ = std::make_unique<GateState>();
  state_->nanoseconds = std::chrono::duration_cast<std::chrono::nanoseconds>(timeout).count();
  state_->turn().store(0);
  state_->expired().store(0);
}

Gate::~Gate() { open(); }

void Gate::shut(const Stream& stream) {
  ContextState& context = *StreamImpl::resolve(stream)->context();
  if (!state_->is_usable()) throw Error("this gate's context was reset or destroyed; create another gate");
  std::unique_lock lock(state_->mutex);
  const bool first = state_->holding.insert(&context).second;
  const std::uint32_t turn = state_->turn().load();
  lock.unlock();
  if (first) load_every_kernel(context);
  launch(stream, {.grid = 1, .block = 1}, state_->kernel, state_->memory, turn, state_->nanoseconds);
}

void Gate::open() noexcept {
  if (!state_->is_usable()) return;
  const std::lock_guard lock(state_->mutex);
  state_->holding.clear();
  state_->turn().fetch_add(1);
}

bool Gate::timed_out() const noexcept { return state_->is_usable() && state_->expired().load() != 0; }

}  // namespace testing
}  // namespace tenure
