// mma and wmma.mma. PTX leaves their rounding open, so this follows an H100's tensor cores.
#include <algorithm>
#include <cmath>

#include "ptx/formats.hpp"
#include "ptx/fragment.hpp"

namespace sim::ptx {
namespace {

constexpr Type kF16{Type::ieee, 16};

// The flags in `variant`. The instruction's `type` is that of D, its `from` that of A, and its `count` the
// number of products that are summed in one step.
enum : std::uint8_t { kSignedB = 1, kHalfC = 2, kPadded = 4 };

// The terms of a sum keep this many bits below the point of the largest one, and the rest are cut off.
constexpr int kFractionBits = 25;
constexpr int kLowestExponent = -133;

// The value is significand × 2^(exponent - 23). A subnormal number keeps the exponent of its encoding.
struct Number {
  std::int32_t significand = 0;
  int exponent = 0;
  bool finite = true;  // Otherwise the significand is 1 or -1 for an infinity, and 0 for a NaN.
};

Number split(Type type, Word value) {
  // The bits that tf32 lacks are ignored, even where they would make a NaN.
  if (type.kind == Type::tf32) return split(kF32, value & ~low_bits(13));
  const int sign = value & sign_bit(type) ? -1 : 1;
  if (magnitude(type, value) >= infinity(type)) return {is_nan(type, value) ? 0 : sign, 0, false};
  const unsigned width = mantissa_bits(type);
  const auto biased = static_cast<int>(magnitude(type, value) >> width);
  const Word significand = (value & low_bits(width)) | (biased != 0 ? Word{1} << width : 0);
  return {sign * static_cast<std::int32_t>(significand << (23 - width)),
          std::max(biased, 1) - static_cast<int>(one(type) >> width)};
}

Number normalized(Number number) {
  if (!number.finite || number.significand == 0) return number;
  const int shift =
      24 - static_cast<int>(std::bit_width(static_cast<std::uint32_t>(std::abs(number.significand))));
  return {number.significand * (1 << shift), number.exponent - shift};
}

// Any finite number does for another in a sum that has an infinity or a NaN.
double stand_in(const Number& number) {
  return number.finite ? number.significand : number.significand * HUGE_VAL;
}

// c + a[0] × b[0] + ..., with one rounding. The products are exact, and are not normalized before they are
// aligned.
Word fused_sum(const Number* a, const Number* b, unsigned count, const Number& c, Type result) {
  bool finite = c.finite;
  int top = c.significand != 0 ? c.exponent : kLowestExponent;
  for (unsigned i = 0; i < count; ++i) {
    finite = finite && a[i].finite && b[i].finite;
    if (a[i].significand != 0 && b[i].significand != 0) top = std::max(top, a[i].exponent + b[i].exponent);
  }
  if (!finite) {
    double sum = stand_in(c);
    for (unsigned i = 0; i < count; ++i) sum += stand_in(a[i]) * stand_in(b[i]);
    return from_double(result, sum, Rounding::nearest);
  }
  // Takes a term with 46 bits below its point.
  const auto align = [&](std::int64_t term, int exponent) {
    const std::int64_t size = std::abs(term) >> std::clamp(46 - kFractionBits + top - exponent, 0, 63);
    return term < 0 ? -size : size;
  };
  std::int64_t sum = align(std::int64_t{c.significand} * (1 << 23), c.exponent);
  for (unsigned i = 0; i < count; ++i)
    sum += align(std::int64_t{a[i].significand} * b[i].significand, a[i].exponent + b[i].exponent);
  const int exponent = top - kFractionBits;
  const Word size = std::abs(sum);
  if (result == kF16) {
    const Word half = compose(kF16, sum < 0, size, exponent, Rounding::nearest);
    return magnitude(kF16, half) == 0 ? 0 : half;  // A sum that rounds to zero loses its sign.
  }
  const bool overflows = sum != 0 && exponent + static_cast<int>(std::bit_width(size)) > 128;
  return compose(kF32, sum < 0, size, exponent, overflows ? Rounding::nearest : Rounding::zero);
}

Type type_of(const Instruction& in, Role role) {
  if (role == Role::accumulator) return in.type.is_float() ? (in.variant & kHalfC ? kF16 : kF32) : in.type;
  if (role == Role::a || in.from.is_float()) return in.from;
  return {in.variant & kSignedB ? Type::signed_int : Type::unsigned_int, 8};
}

unsigned registers_of(const Instruction& in, Role role) {
  const Fragment fragment(shape_of(in), role, type_of(in, role));
  return in.variant & kPadded ? wmma_registers(fragment, role, type_of(in, role)) : fragment.registers();
}

// Reads A, B and C through `convert`, and fills D with what `dot` makes of a row of A, a column of B and an
// element of C.
template <class Convert, class Dot>
void multiply(Context& context, const Instruction& in, Convert convert, Dot dot) {
  const Shape shape = shape_of(in);
  const Fragment result(shape, Role::accumulator, in.type);
  std::array<std::array<decltype(convert(in.type, 0)), Fragment::kMostElements>, 3> matrices;
  const Operand* registers = &in.operands[result.registers()];
  for (Role role : {Role::a, Role::b, Role::accumulator}) {
    const Type type = type_of(in, role);
    const Fragment fragment(shape, role, type);
    auto& matrix = matrices[static_cast<std::size_t>(role)];
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      for (unsigned element = 0; element < fragment.elements(); ++element)
        matrix[fragment.index(lane, element)] =
            convert(type, fragment.get(context, registers, lane, element));
    }
    registers += registers_of(in, role);
  }
  const auto& [a, b, c] = matrices;
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    for (unsigned element = 0; element < result.elements(); ++element) {
      const unsigned index = result.index(lane, element);
      result.set(context, in.operands.data(), lane, element,
                 dot(&a[index / shape.n * shape.k], &b[index % shape.n * shape.k], c[index]));
    }
  }
}

void multiply_floats(Context& context, const Instruction& in, Lanes lanes) {
  require_whole_warp(lanes);
  const unsigned k = shape_of(in).k;
  // With C and D of different types, the sum is a float. C is converted to that first, or D from it
  // afterwards.
  const Type type = in.variant & kHalfC ? in.type : kF32;
  const bool widens = (in.variant & kHalfC) != 0 && type == kF32;
  multiply(context, in, split, [&](const Number* a, const Number* b, const Number& c) {
    Word sum = fused_sum(a, b, in.count, widens ? normalized(c) : c, type);
    for (unsigned i = in.count; i < k; i += in.count)
      sum = fused_sum(a + i, b + i, in.count, split(type, sum), type);
    return type == in.type ? sum : from_double(in.type, to_double(type, sum), Rounding::nearest);
  });
}

void multiply_integers(Context& context, const Instruction& in, Lanes lanes) {
  require_whole_warp(lanes);
  const auto extend = [](Type type, Word value) { return static_cast<std::int64_t>(type.extend(value)); };
  multiply(context, in, extend, [&](const std::int64_t* a, const std::int64_t* b, std::int64_t sum) {
    for (unsigned i = 0; i < in.count; ++i) sum += a[i] * b[i];
    return static_cast<Word>(in.saturate ? std::clamp<std::int64_t>(sum, INT32_MIN, INT32_MAX) : sum);
  });
}

// Takes the types of D, A, B and C. Those of the factors may be `implied` to be halves.
void take_types(Decoder& d, bool implied) {
  Instruction& in = d.in;
  in.type = d.type("f16 f32 s32");
  const bool floats = in.type.is_float();
  const std::string_view factors = in.type == kF16 ? "f16" : floats ? "f16 bf16 tf32" : "s8 u8";
  in.from = implied ? kF16 : d.type(factors);
  const Type b = implied ? kF16 : d.type(factors);
  const Type c = d.type(floats ? "f16 f32" : "s32");
  d.require(floats ? b == in.from && (implied || c == in.type) : !implied);
  in.variant |= (b.is_signed() ? kSignedB : 0) | (c == kF16 ? kHalfC : 0);
  in.saturate = !floats && d.flag("satfinite");
  in.run = floats ? multiply_floats : multiply_integers;
}

void take_matrices(Decoder& d) {
  d.destination(kB32, Fragment(shape_of(d.in), Role::accumulator, d.in.type).registers());
  for (Role role : {Role::a, Role::b, Role::accumulator}) d.source(kB32, registers_of(d.in, role));
}

void decode_mma(Decoder& d) {
  d.require(!d.has("sp sp::ordered_metadata"));
  take_whole_warp(d);
  d.require(d.choice("row col") == 0 && d.choice("row col") == 1);
  take_types(d, false);
  const unsigned bits = d.in.from.bits;
  d.in.count = take_shape(d, bits == 8    ? "m8n8k16 m16n8k16 m16n8k32"
                             : bits == 16 ? "m16n8k8 m16n8k16"
                                          : "m16n8k4 m16n8k8")
                   .k;
  take_matrices(d);
}

void decode_wmma(Decoder& d) {
  if (!d.flag("mma")) return decode_fragment_access(d);
  take_whole_warp(d);
  // The layouts are those that the factors had in memory. Their fragments are the same either way.
  d.choice("row col");
  d.choice("row col");
  d.in.variant = kPadded;
  take_types(d, !d.has("bf16 tf32 s8 u8"));
  const bool wide = d.in.from.kind == Type::tf32;
  take_shape(d, wide ? "m16n16k8" : "m16n16k16 m32n8k16 m8n32k16");
  d.in.count = wide ? 4 : 16;
  take_matrices(d);
}

constexpr Rule kRules[] = {{"mma", decode_mma}, {"wmma", decode_wmma}};

}  // namespace

Rules matrix_product_rules() { return kRules; }

}  // namespace sim::ptx
