// Barriers that live in shared memory. Only one host thread ever touches a block's, so plain copies do.
#include <cstring>

#include "ptx/access.hpp"
#include "ptx/monitor.hpp"

namespace sim::ptx {
namespace {

struct State {
  Word expected : 20;
  Word pending : 20;
  Word transactions : 23;
  Word phase : 1;
};
static_assert(sizeof(State) == sizeof(Word));

enum Operation : std::uint8_t { kInit, kInvalidate, kArrive, kArriveDrop, kExpect, kComplete, kTest, kTry };
// With `variant` set, an arrival's value is a count of transactions, and a test's value is a parity.

Word apply(const Instruction& in, State& state, Word value, unsigned lane) {
  const State before = state;
  switch (in.mode) {
    case kInit: state = {value & 0xF'FFFF, value & 0xF'FFFF, 0, 0}; return 0;
    case kInvalidate: state = {}; return 0;
    case kTest:
    case kTry: return state.phase != (in.variant ? value & 1 : std::bit_cast<State>(value).phase);
    case kExpect: state.transactions += value; break;
    case kComplete: state.transactions -= value; break;
    default: {
      const Word count = in.variant ? 1 : kB32.trim(value);
      if (count > state.pending)
        stop(Fault::Kind::illegal_instruction, lane, "more arrivals than an mbarrier expects");
      if (in.variant) state.transactions += value;
      if (in.mode == kArriveDrop) state.expected -= count;
      state.pending -= count;
    }
  }
  if (state.pending == 0 && state.transactions == 0) {
    state.pending = state.expected;
    state.phase ^= 1;
  }
  return std::bit_cast<Word>(before);
}

Word apply_at(Context& context, const Instruction& in, Word address, Word value, unsigned lane) {
  std::byte* place = translate(context, in.space, address, sizeof(State), true, lane);
  State state{};
  std::memcpy(&state, place, sizeof state);
  const Word result = apply(in, state, value, lane);
  std::memcpy(place, &state, sizeof state);
  if (in.mode >= kTest) context.observe(address + std::bit_cast<Word>(state));
  if (!context.monitor) return result;
  if (in.mode == kArrive || in.mode == kArriveDrop)
    context.monitor->arrive_at_mbarrier(address & kWindowMask, lane);
  if (in.mode >= kTest && result != 0) context.monitor->pass_mbarrier(address & kWindowMask, lane);
  return result;
}

// The operands are a result, the address and a value.
void update(Context& context, const Instruction& in, Lanes lanes) {
  for (unsigned lane : Each{lanes}) {
    const Word address = address_in(in, context.read(in.operands[1])[lane]);
    if (in.space == Space::generic && space_of(address) != Space::shared) {
      stop(Fault::Kind::illegal_address, lane, "an mbarrier outside shared memory");
    }
    context.write(in.operands[0])[lane] =
        apply_at(context, in, address, context.read(in.operands[2])[lane], lane);
  }
}

void arrive_after_copies(Context& context, const Instruction& in, Lanes lanes) {
  update(context, in, lanes);
  for (unsigned lane : Each{context.monitor ? lanes : 0})
    context.monitor->attach_copies(address_in(in, context.read(in.operands[1])[lane]) & kWindowMask, lane);
}

Word pending_count(const Instruction&, Word token) { return std::bit_cast<State>(token).pending; }

void take_object(Decoder& d) {
  d.in.run = update;
  d.in.space = d.flag("shared shared::cta shared::cluster") ? Space::shared : Space::generic;
  d.type("b64");
}

void decode_mbarrier(Decoder& d) {
  Instruction& in = d.in;
  if (d.flag("pending_count")) {
    const Type token = d.type("b64");
    in.run = lanewise<pending_count>;
    d.destination(kB32);
    return d.source(token);
  }
  in.mode = d.choice("init inval arrive arrive_drop expect_tx complete_tx test_wait try_wait");
  const bool arrives = in.mode == kArrive || in.mode == kArriveDrop;
  const bool tests = in.mode >= kTest;
  take_ordering(d);
  if (arrives) d.flag("noComplete");
  if (arrives || tests) in.variant = d.flag(arrives ? "expect_tx" : "parity");
  take_object(d);
  if (arrives || tests) {
    d.destination(tests ? kPred : kB64);
  } else {
    in.operands.push_back(kSink);
  }
  d.address();
  if (in.mode == kInvalidate || (arrives && !in.variant && d.remaining() == 0)) return d.constant(1);
  d.source(tests && !in.variant ? kB64 : kB32);
  if (in.mode == kTry && d.remaining() != 0) d.source(kB32);
}

constexpr Rule kRules[] = {{"mbarrier", decode_mbarrier}};

}  // namespace

// The copies are complete already. So this is an arrival, or with an increment before it, nothing at all.
void decode_copy_arrival(Decoder& d) {
  d.choice("arrive");
  const bool arrives = d.flag("noinc");
  take_object(d);
  d.in.run = arrive_after_copies;
  d.in.mode = kArrive;
  d.in.operands.push_back(kSink);
  d.address();
  d.constant(arrives ? 1 : 0);
}

void complete_transactions(Context& context, Word address, Word bytes, unsigned lane) {
  Instruction completion;
  completion.space = Space::shared;
  completion.mode = kComplete;
  apply_at(context, completion, address, bytes, lane);
}

Rules mbarrier_rules() { return kRules; }

}  // namespace sim::ptx
