// Arithmetic on the bytes and halves of a word: dot products, and the instructions behind the SIMD
// intrinsics.
#include <algorithm>

#include "ptx/context.hpp"
#include "ptx/decoder.hpp"

namespace sim::ptx {
namespace {

using In = const Instruction&;

// Throughout, `from` is the type of the first source's elements and `variant` is the kind of the second's.
std::int64_t first(In in, Word a, unsigned i) { return in.from.extend(a >> (i * in.from.bits)); }
std::int64_t second(In in, Word b, unsigned i, std::uint8_t bits) {
  return Type{static_cast<Type::Kind>(in.variant), bits}.extend(b >> (i * bits));
}

// `mode` is set where dp2a takes the high bytes.
Word dot(In in, Word a, Word b, Word c) {
  for (unsigned i = 0; i < in.count; ++i) c += first(in, a, i) * second(in, b, i + 2 * in.mode, 8);
  return c;
}

void take_source_types(Decoder& d) {
  d.in.from = d.type("u32 s32");
  d.in.from.bits = 32 / d.in.count;
  d.in.variant = d.type("u32 s32").kind;
}

void decode_dot(Decoder& d) {
  d.in.count = d.name() == "dp4a" ? 4 : 2;
  if (d.in.count == 2) d.in.mode = d.choice("lo hi");
  take_source_types(d);
  d.in.run = lanewise<dot>;
  d.in.type = kB32;
  d.operands(3);
}

constexpr std::string_view kOperations = "vadd vsub vavrg vabsdiff vmin vmax";
constexpr std::uint8_t kFirstComparison = 6;

// `target` is set where the elements' results are added to the third source.
Word elementwise(In in, Word a, Word b, Word c) {
  const std::uint8_t bits = in.from.bits;
  const std::int64_t highest = low_bits(bits - in.type.is_signed());
  Word result = in.target ? c : 0;
  for (unsigned i = 0; i < in.count; ++i) {
    const std::int64_t x = first(in, a, i);
    const std::int64_t y = second(in, b, i, bits);
    const std::int64_t choices[] = {x + y,
                                    x - y,
                                    (x + y + (x + y >= 0)) >> 1,
                                    x > y ? x - y : y - x,
                                    std::min(x, y),
                                    std::max(x, y),
                                    x == y,
                                    x != y,
                                    (x < y),
                                    x <= y,
                                    (x > y),
                                    x >= y};
    std::int64_t value = choices[in.mode];
    if (in.saturate) value = std::clamp(value, in.type.is_signed() ? -highest - 1 : 0, highest);
    result += in.target ? value : (value & low_bits(bits)) << (i * bits);
  }
  return result;
}

void decode_elementwise(Decoder& d) {
  Instruction& in = d.in;
  in.count = d.name().back() - '0';
  if (const auto operation = position_in(kOperations, d.name().substr(0, d.name().size() - 1))) {
    in.mode = *operation;
    in.type = d.type("u32 s32");
    in.saturate = d.flag("sat");
  } else {
    in.mode = kFirstComparison + d.choice("eq ne lt le gt ge");
    in.type = kB32;
  }
  take_source_types(d);
  in.target = !in.saturate && d.flag("add");
  in.run = lanewise<elementwise>;
  d.operands(3);
}

constexpr Rule kRules[] = {
    {"dp2a dp4a", decode_dot},
    {"vadd2 vsub2 vavrg2 vabsdiff2 vmin2 vmax2 vset2 vadd4 vsub4 vavrg4 vabsdiff4 vmin4 vmax4 vset4",
     decode_elementwise},
};

}  // namespace

Rules video_rules() { return kRules; }

}  // namespace sim::ptx
