// Asynchronous and bulk copies to and from shared memory. Each is done at once, so only the race checks care
// about waits.
#include <cstring>

#include "ptx/access.hpp"
#include "ptx/monitor.hpp"

namespace sim::ptx {
namespace {

constexpr std::size_t kUnit = 16;
constexpr std::string_view kSpaces = "global shared::cta shared::cluster";

// Each address takes two operands, a base and a displacement. The operands are the target, the source, the
// size and, for a target in shared memory, an mbarrier. `mode` and `variant` are the two ends' Spaces.
void copy_bulk(Context& context, const Instruction& in, Lanes lanes) {
  const auto target = static_cast<Space>(in.mode);
  const auto source = static_cast<Space>(in.variant);
  for (unsigned lane : Each{lanes}) {
    const auto address = [&](Space space, std::size_t index) {
      const Word sum = context.read(in.operands[index])[lane] + context.read(in.operands[index + 1])[lane];
      return space == Space::shared ? kB32.trim(sum) : sum;
    };
    const Word to = address(target, 0);
    const Word from = address(source, 2);
    const Word size = kB32.trim(context.read(in.operands[4])[lane]);
    if (size % kUnit != 0)
      stop(Fault::Kind::illegal_instruction, lane, "a bulk copy's size is no multiple of 16");
    if (target == Space::shared) complete_transactions(context, address(Space::shared, 5), size, lane);
    for (Word done = 0; done < size; done += kUnit) {
      const std::byte* piece = locate(context, source, from + done, kUnit, false, lane);
      std::byte* place = translate(context, target, to + done, kUnit, true, lane);
      if (context.monitor && target == Space::shared) {
        context.monitor->copy_to_shared(to + done, kUnit, lane, place, piece, address(Space::shared, 5));
      } else if (context.monitor) {
        context.monitor->write(target, to + done, kUnit, lane, place, piece);
      }
      std::memmove(place, piece, kUnit);
    }
  }
}

Space take_space(Decoder& d) { return d.choice(kSpaces) == 0 ? Space::global : Space::shared; }

void take_address(Decoder& d, Space space) {
  d.in.space = space;
  d.address();
  d.constant(d.in.offset);
}

void decode_bulk_copy(Decoder& d) {
  d.in.run = do_nothing;
  if (d.flag("commit_group")) return;
  if (d.flag("wait_group")) {
    d.flag("read");
    return d.source(kB32);
  }
  const Space target = take_space(d);
  const Space source = take_space(d);
  d.require(target == Space::shared || source == Space::shared);
  d.choice(target == Space::shared ? "mbarrier::complete_tx::bytes" : "bulk_group");
  const bool hinted = take_cache_hints(d);
  d.in.run = copy_bulk;
  d.in.mode = static_cast<std::uint8_t>(target);
  d.in.variant = static_cast<std::uint8_t>(source);
  take_address(d, target);
  take_address(d, source);
  d.source(kB32);
  if (target == Space::shared) take_address(d, Space::shared);
  if (hinted) d.source(kB64);
}

// The last source is how many bytes to read or, with `mode` set, whether to read none.
void copy_async(Context& context, const Instruction& in, Lanes lanes) {
  for (unsigned lane : Each{lanes}) {
    const Word limit = kB32.trim(context.read(in.operands[3])[lane]);
    const std::size_t size = in.mode ? (limit & 1 ? 0 : in.count) : std::min<Word>(limit, in.count);
    const Word to = kB32.trim(context.read(in.operands[0])[lane] + context.read(in.operands[1])[lane]);
    std::byte* target = translate(context, Space::shared, to, in.count, true, lane);
    const Word from = address_in(in, context.read(in.operands[2])[lane]);
    if (size != 0 && from % in.count != 0)
      stop(Fault::Kind::misaligned_address, lane, "misaligned source of a copy");
    std::byte value[kUnit]{};
    for (std::size_t done = 0; done < size;) {
      const std::size_t piece = std::bit_floor(size - done);
      std::memcpy(value + done, locate(context, Space::global, from + done, piece, false, lane), piece);
      done += piece;
    }
    if (context.monitor) context.monitor->copy_to_shared(to, in.count, lane, target, value);
    std::memcpy(target, value, in.count);
  }
}

// `mode` is set where it commits a group. With an operand, it waits for all but that many groups.
void commit_or_wait(Context& context, const Instruction& in, Lanes lanes) {
  for (unsigned lane : Each{context.monitor ? lanes : 0}) {
    if (in.mode) context.monitor->commit_copies(lane);
    if (!in.operands.empty())
      context.monitor->wait_for_copies(lane, kB32.trim(context.read(in.operands[0])[lane]));
  }
}

void decode_cp(Decoder& d) {
  d.choice("async");
  if (d.flag("bulk")) return decode_bulk_copy(d);
  if (d.flag("mbarrier")) return decode_copy_arrival(d);
  d.in.run = commit_or_wait;
  d.in.mode = d.has("commit_group wait_all");
  if (d.flag("commit_group")) return;
  if (d.flag("wait_all")) return d.constant(0);
  if (d.flag("wait_group")) return d.source(kB32);
  d.in.run = copy_async;
  d.choice("ca cg");
  d.choice("shared shared::cta");
  d.choice("global");
  const std::size_t hints = take_cache_hints(d);
  take_address(d, Space::shared);
  d.in.space = Space::global;
  d.in.address_bits = 64;
  d.address();
  const Word size = d.take(Argument::plain).terms[0].literal.bits;
  if (size != 4 && size != 8 && size != 16) d.fail("copies 4, 8 or 16 bytes");
  d.in.count = size;
  if (d.remaining() > hints) {
    const std::vector<Term>& terms = d.peek().terms;
    d.in.mode = !terms.empty() && !terms[0].name.empty() && d.lookup(terms[0]).type == kPred;
    d.source(d.in.mode ? kPred : kB32);
  } else {
    d.constant(size);
  }
  if (hints != 0) d.source(kB64);
}

constexpr Rule kRules[] = {{"cp", decode_cp}};

}  // namespace

Rules copy_rules() { return kRules; }

}  // namespace sim::ptx
