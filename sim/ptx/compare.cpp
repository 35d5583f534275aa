// Comparisons and selections.
#include "ptx/context.hpp"
#include "ptx/decoder.hpp"
#include "ptx/formats.hpp"

namespace sim::ptx {
namespace {

using In = const Instruction&;

constexpr std::string_view kValues = "b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64";
constexpr std::string_view kComparable = "b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64 f16 f16x2 bf16 bf16x2";

// A comparison's `mode` is the set of outcomes that make it true.
enum Outcome : std::uint8_t { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };
// Its `variant` is how the result combines with the predicate that is its last source.
enum Logic : std::uint8_t { kAnd, kOr, kXor };

bool holds(In in, Word a, Word b) {
  const Type type = in.from;
  if (!type.is_float()) return in.mode & (type.less(a, b) ? kLess : type.less(b, a) ? kGreater : kEqual);
  const double x = to_double(type, in.ftz ? flush(type, a) : a);
  const double y = to_double(type, in.ftz ? flush(type, b) : b);
  return in.mode & (x < y ? kLess : x > y ? kGreater : x == y ? kEqual : kUnordered);
}

bool combine(In in, bool result, Word predicate) {
  const bool other = predicate & 1;
  return in.variant == kAnd ? result && other : in.variant == kOr ? result || other : result != other;
}

void set_predicates(Context& context, In in, Lanes lanes) {
  Word* p = context.write(in.operands[0]);
  Word* q = context.write(in.operands[1]);
  const Word* a = context.read(in.operands[2]);
  const Word* b = context.read(in.operands[3]);
  const Word* c = context.read(in.operands[4]);
  for (unsigned lane : Each{lanes}) {
    const bool first = holds(in, a[lane], b[lane]);
    const bool second = in.from.count == 2 ? holds(in, a[lane] >> 16, b[lane] >> 16) : !first;
    const Word other = c[lane];
    p[lane] = combine(in, first, other);
    q[lane] = combine(in, second, other);
  }
}

Word set_value(In in, Word a, Word b, Word c) {
  const Word truth = in.type.is_float() ? one(in.type) : low_bits(in.type.width() / in.from.count);
  Word result = combine(in, holds(in, a, b), c) ? truth : 0;
  if (in.from.count == 2 && combine(in, holds(in, a >> 16, b >> 16), c)) result |= truth << 16;
  return result;
}

// Takes the modifiers after any destination type. True where a predicate follows the two values.
bool take_comparison(Decoder& d) {
  Instruction& in = d.in;
  in.from = d.type(kComparable);
  if (in.from.is_float()) {
    in.mode = 1 + d.choice("lt eq le gt ne ge num nan ltu equ leu gtu neu geu");
    in.ftz = in.from != kF64 && d.flag("ftz");
  } else if (const auto synonym = in.from.is_signed() ? std::nullopt : d.option("lo eq ls hi ne hs")) {
    in.mode = 1 + *synonym;
  } else {
    in.mode = 1 + d.choice("lt eq le gt ne ge");
  }
  const auto logic = d.option("and or xor");
  in.variant = logic.value_or(kAnd);
  return logic.has_value();
}

void take_sources(Decoder& d, bool has_predicate) {
  d.source(d.in.from);
  d.source(d.in.from);
  if (has_predicate) return d.source(kPred);
  d.constant(1);
}

void decode_setp(Decoder& d) {
  const bool has_predicate = take_comparison(d);
  d.in.run = set_predicates;
  d.destination_pair(kPred, kPred);
  take_sources(d, has_predicate);
}

void decode_set(Decoder& d) {
  d.in.type = d.type("u16 s16 u32 s32 f32 f16 f16x2 bf16 bf16x2");
  const bool has_predicate = take_comparison(d);
  d.require(d.in.type.is_float() ? d.in.type.count == d.in.from.count
                                 : d.in.type.bits >= 16 * d.in.from.count);
  d.in.run = lanewise<set_value>;
  d.destination(d.in.type);
  take_sources(d, has_predicate);
}

Word select(In, Word a, Word b, Word predicate) { return predicate & 1 ? a : b; }
Word select_by_sign(In in, Word a, Word b, Word c) { return holds(in, c, 0) ? a : b; }

void decode_selp(Decoder& d) {
  d.in.type = d.type(kValues);
  d.in.run = lanewise<select>;
  d.operands(2);
  d.source(kPred);
}

void decode_slct(Decoder& d) {
  d.in.type = d.type(kValues);
  d.in.from = d.type("s32 f32");
  d.in.ftz = d.in.from == kF32 && d.flag("ftz");
  d.in.mode = kGreater | kEqual;
  d.in.run = lanewise<select_by_sign>;
  d.operands(2);
  d.source(d.in.from);
}

// Zero counts as normal.
Word test(In in, Word a) {
  const Word size = magnitude(in.type, a);
  const Word limit = infinity(in.type);
  const bool subnormal = size != 0 && (size & limit) == 0;
  const bool choices[] = {
      (size < limit), size == limit, size <= limit, (size > limit), size < limit && !subnormal, subnormal};
  return choices[in.mode];
}

void decode_testp(Decoder& d) {
  d.in.mode = d.choice("finite infinite number notanumber normal subnormal");
  d.in.type = d.type("f32 f64");
  d.in.run = lanewise<test>;
  d.destination(kPred);
  d.source(d.in.type);
}

constexpr Rule kRules[] = {
    {"setp", decode_setp}, {"set", decode_set},     {"selp", decode_selp},
    {"slct", decode_slct}, {"testp", decode_testp},
};

}  // namespace

Rules compare_rules() { return kRules; }

}  // namespace sim::ptx
