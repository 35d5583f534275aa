// Shuffles, votes, matches and reductions. The lanes of a member mask may arrive from different places in the
// code.
#include "ptx/decoder.hpp"
#include "ptx/monitor.hpp"
#include "ptx/scheduler.hpp"

namespace sim::ptx {
namespace {

// The operands are two results, then the sources, and last the member mask.
enum Operation : std::uint8_t { kSync, kShuffle, kVote, kMatch, kReduce, kElect };

struct Member {
  Frame* frame;
  const Instruction* in;
  Lanes mask;  // Without the lanes that have exited.
  Word value;
  Origin origin;
};
using Members = std::array<Member, kWarpSize>;

struct Result {
  Word value = 0;
  bool predicate = false;
  Origin origin = 0;
};

Result shuffle(const Context& context, const Members& members, unsigned lane) {
  const Member& self = members[lane];
  const auto own = static_cast<int>(lane);
  const int offset = context.read(*self.frame, self.in->operands[3])[lane] & 31;
  const Word control = context.read(*self.frame, self.in->operands[4])[lane];
  const int segment = (control >> 8) & 31;
  const int bound = (own & segment) | (static_cast<int>(control & 31) & ~segment);
  const int choices[] = {own - offset, own + offset, own ^ offset, (own & segment) | (offset & ~segment)};
  const int source = choices[self.in->variant];
  const bool valid = self.in->variant == 0 ? source >= bound : source <= bound;
  // A lane outside the mask has no defined value.
  const Member& chosen = members[valid && (self.mask & lane_bit(source)) ? source : own];
  return {chosen.value, valid, chosen.origin};
}

Lanes holding(const Members& members, Lanes group, Word value) {
  Lanes lanes = 0;
  for (unsigned lane : Each{group}) lanes |= members[lane].value == value ? lane_bit(lane) : 0;
  return lanes;
}

Word reduce(const Members& members, Lanes group, const Instruction& in) {
  Word total = members[*Each{group}].value;
  for (unsigned lane : Each{group & (group - 1)}) {
    const Word value = members[lane].value;
    const bool less = in.type.less(value, total);
    const Word choices[] = {total + value, less ? value : total, less ? total : value,
                            total & value, total | value,        total ^ value};
    total = choices[in.variant];
  }
  return total;
}

Result evaluate(const Context& context, const Members& members, unsigned lane) {
  const Member& self = members[lane];
  const Lanes group = self.mask;
  switch (self.in->mode) {
    case kShuffle: return shuffle(context, members, lane);
    case kVote: {
      const Lanes ayes = holding(members, group, 1);
      const Word choices[] = {ayes == group, ayes != 0, ayes == group || ayes == 0, ayes};
      return {choices[self.in->variant]};
    }
    case kMatch: {
      const Lanes same = holding(members, group, self.value);
      return {self.in->variant == 0 || same == group ? same : 0, same == group};
    }
    case kReduce: return {reduce(members, group, *self.in)};
    case kElect: return {*Each{group}, lane == *Each{group}};
    default: return {};
  }
}

void join(Context& context, const Instruction& in, Lanes lanes) {
  const Word* masks = context.read(in.operands.back());
  for (unsigned lane : Each{lanes}) {
    if (!(masks[lane] & lane_bit(lane)))
      stop(Fault::Kind::illegal_instruction, lane, "a lane is not in its member mask");
  }
  context.proceed(lanes, Path::collective);
  settle_collectives(context);
}

void active_mask(Context& context, const Instruction& in, Lanes lanes) {
  context.broadcast(in.operands[0], lanes, lanes);
}

void begin(Decoder& d, Operation operation) {
  d.choice("sync");
  d.in.run = join;
  d.in.diverts = true;
  d.in.mode = operation;
}

void decode_shfl(Decoder& d) {
  begin(d, kShuffle);
  d.in.variant = d.choice("up down bfly idx");
  d.in.type = d.type("b32");
  d.destination_pair(kB32, kPred);
  for (int i = 0; i < 4; ++i) d.source(kB32);
}

// One result and one source, whose type is the instruction's.
void take_unary(Decoder& d, Type result) {
  d.destination_pair(result, kPred);
  d.source(d.in.type);
  d.source(kB32);
}

void decode_vote(Decoder& d) {
  begin(d, kVote);
  d.in.variant = d.choice("all any uni ballot");
  d.in.type = kPred;
  take_unary(d, d.type(d.in.variant == 3 ? "b32" : "pred"));
}

void decode_match(Decoder& d) {
  begin(d, kMatch);
  d.in.variant = d.choice("any all");
  d.in.type = d.type("b32 b64");
  take_unary(d, kB32);
}

void decode_redux(Decoder& d) {
  begin(d, kReduce);
  d.in.variant = d.choice("add min max and or xor");
  d.in.type = d.type(d.in.variant < 3 ? "u32 s32" : "b32");
  take_unary(d, kB32);
}

void decode_elect(Decoder& d) {
  begin(d, kElect);
  d.destination_pair(kB32, kPred);
  d.source(kB32);
}

constexpr Rule kRules[] = {
    {"shfl", decode_shfl},
    {"vote", decode_vote},
    {"match", decode_match},
    {"redux", decode_redux},
    {"elect", decode_elect},
    {"activemask",
     [](Decoder& d) {
       d.in.run = active_mask;
       d.destination(d.type("b32"));
     }},
};

}  // namespace

void decode_warp_sync(Decoder& d) {
  begin(d, kSync);
  d.in.operands = {kSink, kSink};
  d.source(kB32);
}

void settle_collectives(Context& context) {
  Warp& warp = *context.warp;
  Members members;
  Lanes waiting = 0;
  for (const Path& path : warp.paths) {
    if (path.state != Path::collective) continue;
    waiting |= path.lanes;
    const Instruction& in = path.waits_at();
    const Word* masks = context.read(*path.frame, in.operands.back());
    const Word* values = context.read(*path.frame, in.operands[2]);
    for (unsigned lane : Each{path.lanes}) {
      members[lane] = {path.frame, &in, static_cast<Lanes>(masks[lane]) & warp.live,
                       in.type.trim(values[lane]), path.frame->origin(in.operands[2], lane)};
    }
  }
  Lanes done = 0;
  for (Lanes left = waiting; left != 0;) {
    const Member& first = members[*Each{left}];
    Lanes group = 0;
    for (unsigned lane : Each{left}) {
      const Member& other = members[lane];
      const bool same = other.mask == first.mask && other.in->mode == first.in->mode &&
                        other.in->variant == first.in->variant;
      group |= same ? lane_bit(lane) : 0;
    }
    left &= ~group;
    if (group != first.mask) continue;
    done |= group;
    if (context.monitor) context.monitor->synchronize_lanes(group);
  }
  for (unsigned lane : Each{done}) {
    const Result result = evaluate(context, members, lane);
    const Member& self = members[lane];
    self.frame->row(self.in->operands[0])[lane] = result.value;
    self.frame->row(self.in->operands[1])[lane] = result.predicate;
    self.frame->set_origin(self.in->operands[0], lane, result.origin);
  }
  warp.wake(Path::collective, done);
}

Rules collective_rules() { return kRules; }

}  // namespace sim::ptx
