// Atomics and fences.
#include "ptx/access.hpp"
#include "ptx/floating.hpp"
#include "ptx/formats.hpp"
#include "ptx/monitor.hpp"

namespace sim::ptx {
namespace {

constexpr std::string_view kOperations = "add min max inc dec and or xor exch cas";
enum Operation : std::uint8_t { kAdd, kMin, kMax, kInc, kDec, kAnd, kOr, kXor, kExchange, kCompareExchange };

// `b` is the operand; `c` is what a successful comparison stores.
Word combine(const Instruction& in, bool global, Word old, Word b, Word c) {
  const Type type = in.type;
  if (type.is_float()) {
    if (in.mode != kAdd) return float_extreme(type, in.mode == kMax, old, b);
    // The adder that serves global memory leaves a signalling NaN as it is.
    if (global && type == kF64 && (is_nan(type, old) || is_nan(type, b))) return is_nan(type, old) ? old : b;
    return float_add(type, global && type == kF32, old, b);
  }
  switch (in.mode) {
    case kAdd: return old + b;
    case kMin: return type.less(b, old) ? b : old;
    case kMax: return type.less(old, b) ? b : old;
    case kInc: return old >= type.trim(b) ? 0 : old + 1;
    case kDec: return old == 0 || old > type.trim(b) ? b : old - 1;
    case kAnd: return old & b;
    case kOr: return old | b;
    case kXor: return old ^ b;
    case kExchange: return b;
    default: return old == type.trim(b) ? c : old;
  }
}

std::byte* locate_atomic(Context& context, const Instruction& in, Word address, std::size_t size,
                         unsigned lane) {
  std::byte* place = translate(context, in.space, address, size, true, lane);
  if (!context.monitor) return place;
  const bool has_result = in.operands[0] != kSink;
  AccessKind kind = in.mode == kCompareExchange ? AccessKind::compare_exchange : AccessKind::update;
  if (in.mode == kExchange && !has_result) kind = AccessKind::strong_write;
  context.monitor->atomic(kind, in.space, address, size, lane, has_result);
  return place;
}

// The operands are `count` results, the address, `count` values and, for a comparison, one more.
void read_modify_write(Context& context, const Instruction& in, Lanes lanes) {
  const std::size_t size = in.type.bytes();
  for (unsigned lane : Each{lanes}) {
    const auto source = [&](std::size_t i) { return context.read(in.operands[i])[lane]; };
    const Word address = address_in(in, source(in.count));
    const bool global = (in.space == Space::generic ? space_of(address) : in.space) == Space::global;
    std::byte* place = locate_atomic(context, in, address, size * in.count, lane);
    const Word c = in.mode == kCompareExchange ? source(3) : 0;
    for (std::size_t i = 0; i < in.count; ++i, place += size) {
      const Word b = source(in.count + 1 + i);
      Word old = atomic_load(place, size);
      while (!atomic_replace(place, size, old, combine(in, global, old, b, c)))
        old = atomic_load(place, size);
      context.write(in.operands[i])[lane] = old;
      if (in.operands[i] != kSink) context.observe(address + old);
    }
  }
}

void exchange_wide(Context& context, const Instruction& in, Lanes lanes) {
  for (unsigned lane : Each{lanes}) {
    const auto source = [&](std::size_t i) { return context.read(in.operands[i])[lane]; };
    std::byte* place = locate_atomic(context, in, address_in(in, source(2)), 16, lane);
    const WideLock lock(true);
    const Word low = atomic_load(place, 8);
    const Word high = atomic_load(place + 8, 8);
    if (in.mode == kExchange || (low == source(3) && high == source(4))) {
      const std::size_t value = in.mode == kExchange ? 3 : 5;
      atomic_store(place, 8, source(value));
      atomic_store(place + 8, 8, source(value + 1));
    }
    context.write(in.operands[0])[lane] = low;
    context.write(in.operands[1])[lane] = high;
    context.observe(low + high);
  }
}

std::string_view types_for(std::uint8_t operation) {
  switch (operation) {
    case kAdd: return "u32 s32 u64 s64 f32 f64 f16 f16x2 bf16 bf16x2";
    case kMin:
    case kMax: return "u32 s32 u64 s64 f16 f16x2 bf16 bf16x2";
    case kInc:
    case kDec: return "u32";
    case kExchange: return "b32 b64 b128";
    case kCompareExchange: return "b16 b32 b64 b128";
    default: return "b32 b64";
  }
}

void decode_atomic(Decoder& d) {
  Instruction& in = d.in;
  take_ordering(d);
  const bool hinted = take_cache_hints(d);
  d.flag("noftz");
  in.space = d.space();
  d.require(in.space == Space::generic || in.space == Space::global || in.space == Space::shared);
  in.mode = d.choice(kOperations);
  in.count = take_vector(d);
  in.type = d.type(types_for(in.mode));
  d.require(in.count == 1 || (in.type.is_float() && in.count * in.type.bytes() <= 16));
  d.require(d.name() == "atom" || in.mode < kExchange);
  in.run = in.type.bits == 128 ? exchange_wide : read_modify_write;
  if (d.name() == "atom") {
    d.destination(in.type, in.count);
  } else {
    in.operands.assign(in.count, kSink);
  }
  d.address();
  d.source(in.type, in.count);
  if (in.mode == kCompareExchange) d.source(in.type);
  if (hinted) d.source(kB64);
}

void fence(Context& context, const Instruction&, Lanes lanes) {
  if (context.monitor) context.monitor->fence(lanes);
}

void decode_fence(Decoder& d) {
  d.in.run = fence;
  if (d.flag("proxy")) {
    d.in.run = do_nothing;
    d.choice("alias async async::generic");
    d.space();
  }
  d.flag("sc mbarrier_init");
  d.flag("sync_restrict::shared::cta sync_restrict::shared::cluster");
  d.flag("gl");
  take_ordering(d);
}

constexpr Rule kRules[] = {{"atom red", decode_atomic}, {"fence membar", decode_fence}};

}  // namespace

void discard_unread_atomic_results(Function& function) {
  std::vector<std::uint32_t> mentions(function.registers);
  for (const Instruction& in : function.code) {
    for (Operand operand : in.operands) {
      if (operand < mentions.size()) ++mentions[operand];
    }
  }
  for (Instruction& in : function.code) {
    if (in.run == read_modify_write && in.count == 1 && mentions[in.operands[0]] == 1) in.operands[0] = kSink;
  }
}

Rules atomic_rules() { return kRules; }

}  // namespace sim::ptx
