#include "ptx/fragment.hpp"

namespace sim::ptx {
namespace {

constexpr std::string_view kShapeNames =
    "m8n8k16 m16n8k4 m16n8k8 m16n8k16 m16n8k32 m16n16k8 m16n16k16 m32n8k16 m8n32k16";
constexpr Shape kShapes[] = {{8, 8, 16},  {16, 8, 4},   {16, 8, 8},  {16, 8, 16}, {16, 8, 32},
                             {16, 16, 8}, {16, 16, 16}, {32, 8, 16}, {8, 32, 16}};

}  // namespace

Fragment::Fragment(Shape shape, Role role, Type type)
    : rows_(role == Role::b ? shape.n : shape.m),
      columns_(role == Role::accumulator ? shape.n : shape.k),
      bits_(type.bits),
      run_(role == Role::accumulator ? 2 : 32 / bits_) {
  // The hardware multiplies 16 rows by 8 columns, so it computes an 8 × 32 product as its transpose.
  const bool swapped = shape.n == 32;
  transposed_ = swapped && role == Role::accumulator;
  stack_ = role == (swapped ? Role::a : Role::b) || (shape.m == 8 && !swapped) ? 1 : 2;
}

unsigned Fragment::index(unsigned lane, unsigned element) const {
  const unsigned across = (transposed_ ? rows_ : columns_) / (4 * run_);
  const unsigned tile = element / run_;
  const unsigned row = (tile / stack_ / across * stack_ + tile % stack_) * 8 + lane / 4;
  const unsigned column = (tile / stack_ % across * 4 + lane % 4) * run_ + element % run_;
  return transposed_ ? column * columns_ + row : row * columns_ + column;
}

Word Fragment::get(const Context& context, const Operand* operands, unsigned lane, unsigned element) const {
  return context.read(operands[element * bits_ / 32])[lane] >> (element * bits_ % 32) & low_bits(bits_);
}

void Fragment::set(Context& context, const Operand* operands, unsigned lane, unsigned element,
                   Word value) const {
  Word& word = context.write(operands[element * bits_ / 32])[lane];
  const unsigned shift = element * bits_ % 32;
  word = (word & ~(low_bits(bits_) << shift)) | (value & low_bits(bits_)) << shift;
}

Shape take_shape(Decoder& d, std::string_view shapes) {
  d.require(d.has(shapes));
  d.in.mode = d.choice(kShapeNames);
  d.require(!d.has(kShapeNames));
  return shape_of(d.in);
}

Shape shape_of(const Instruction& in) { return kShapes[in.mode]; }

unsigned wmma_registers(const Fragment& fragment, Role role, Type type) {
  return role != Role::accumulator && type == Type{Type::ieee, 16} ? 8 : fragment.registers();
}

void take_whole_warp(Decoder& d) {
  d.choice("sync");
  d.choice("aligned");
  const Term everyone{.literal = {.bits = ~Lanes{0}}};
  decode({.opcode = "bar.warp.sync", .arguments = {{Argument::plain, {everyone}}}, .line = d.in.line},
         d.scopes());
  Instruction& meeting = d.scopes().function().code.back();
  meeting.guard = d.in.guard;
  meeting.guard_negated = d.in.guard_negated;
}

void require_whole_warp(Lanes lanes) {
  if (lanes != ~Lanes{0})
    stop(Fault::Kind::illegal_instruction, *Each{lanes},
         "a matrix instruction needs all 32 threads of a warp");
}

}  // namespace sim::ptx
