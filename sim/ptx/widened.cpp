#include "ptx/widened.hpp"

#include <algorithm>
#include <cstring>

#include "ptx/decoder.hpp"
#include "ptx/memory.hpp"

namespace sim::ptx {
namespace {

// `target` has a bit for each byte to read. The others become zeros.
void load_used_bytes(Context& context, const Instruction& in, Lanes lanes) {
  const unsigned size = in.type.bytes();
  const unsigned total = size * in.count;
  for (unsigned lane : Each{lanes}) {
    const Word address = address_in(in, context.read(in.operands[in.count])[lane]);
    // The whole load must still be aligned, and this stops the launch where it is not.
    if (address % total != 0) locate(context, in.space, address, total, false, lane);
    std::array<std::byte, 32> bytes{};
    for (Word left = in.target; left != 0;) {
      const unsigned begin = std::countr_zero(left);
      const unsigned run = std::countr_one(left >> begin);
      const unsigned piece = std::min(std::bit_floor(run), 1U << std::countr_zero(begin | total));
      std::memcpy(&bytes[begin], locate(context, in.space, address + begin, piece, false, lane), piece);
      left &= ~low_bits(begin + piece);
    }
    for (unsigned i = 0; i < in.count; ++i) {
      Word value = 0;
      std::memcpy(&value, &bytes[i * size], size);
      context.write(in.operands[i])[lane] = in.type.extend(value);
    }
  }
}

// Says that some bits of the register `to` are computed from bits of the register `from`.
struct Flow {
  enum Kind : std::uint8_t {
    copy,   // Bit by bit.
    carry,  // Each bit also depends on those below it.
    sign,   // All depend on one bit.
  };
  Operand to;
  Operand from;
  Word mask;  // The bits of `to`.
  int shift;  // How much higher the bits of `from` lie; for a sign, the bit's position.
  Kind kind = copy;
};

// Finds the bits of each register that can affect a result. It follows only the integer instructions with
// which the compiler takes a merged load apart. Any other instruction uses the whole of its operands.
class UsedBits {
 public:
  UsedBits(const Function& function, std::span<const Word> constants)
      : used_(function.registers), constants_(constants) {}

  void add(const Instruction& in, std::string_view opcode) {
    if (in.guard) use(*in.guard, 1);
    if (opcode.starts_with("ld.")) {
      for (Operand operand : std::span(in.operands).subspan(in.count)) use(operand, ~Word{0});
    } else if (opcode.starts_with("st.")) {
      for (std::size_t i = 0; i < in.operands.size(); ++i)
        use(in.operands[i], i != 0 && i <= in.count ? low_bits(in.type.bits) : ~Word{0});
    } else if (!add_flows(in, opcode)) {
      for (Operand operand : in.operands) use(operand, ~Word{0});
    }
  }

  void solve() {
    for (bool changed = true; changed;) {
      changed = false;
      for (auto flow = flows_.rbegin(); flow != flows_.rend(); ++flow) {
        Word bits = used_[flow->to] & flow->mask;
        if (flow->kind == Flow::carry) bits = low_bits(std::bit_width(bits));
        if (flow->kind == Flow::sign) bits = bits != 0;
        bits = flow->shift >= 0 ? bits << flow->shift : bits >> -flow->shift;
        changed = changed || (bits & ~used_[flow->from]) != 0;
        used_[flow->from] |= bits;
      }
    }
  }

  // A bit for each byte that a load reads for a purpose.
  std::uint32_t bytes_of(const Instruction& load) const {
    std::uint32_t bytes = 0;
    const unsigned size = load.type.bytes();
    for (unsigned i = 0; i < load.count; ++i) {
      for (unsigned byte = 0; byte < size; ++byte) {
        // The highest byte also gives the sign to a wider register.
        const Word mask = byte + 1 == size && load.type.is_signed() ? ~Word{0} : 0xFF;
        if (used_[load.operands[i]] >> (8 * byte) & mask) bytes |= 1U << (i * size + byte);
      }
    }
    return bytes;
  }

 private:
  void use(Operand operand, Word bits) {
    if (!(operand & kConstant) && operand != kSink) used_[operand] |= bits;
  }

  void add(const Flow& flow) {
    if (!(flow.from & kConstant)) flows_.push_back(flow);
  }

  // `to` gets `length` bits of `from`, which start at `position`, and perhaps their sign.
  void add_field(Operand to, Operand from, unsigned position, unsigned length, bool is_signed) {
    add({to, from, low_bits(length), static_cast<int>(position)});
    if (is_signed) add({to, from, ~low_bits(length), static_cast<int>(position + length - 1), Flow::sign});
  }

  std::optional<Word> constant(const Instruction& in, std::size_t index) const {
    if (index >= in.operands.size() || !(in.operands[index] & kConstant)) return std::nullopt;
    return constants_[std::size_t{in.operands[index] & ~kConstant} * kWarpSize];
  }

  // False for an instruction that is not followed.
  bool add_flows(const Instruction& in, std::string_view opcode) {
    constexpr std::string_view kIntegers = "b16 b32 b64 u8 u16 u32 u64 s8 s16 s32 s64";
    const std::size_t dot = opcode.rfind('.');
    if (dot == opcode.npos || !position_in(kIntegers, opcode.substr(dot + 1))) return false;
    const std::string_view name = opcode.substr(0, dot);
    const Type type = find_type(opcode.substr(dot + 1)).value();
    const Word all = low_bits(type.bits);
    const std::vector<Operand>& operands = in.operands;
    const Operand to = operands.empty() ? kSink : operands[0];
    const std::optional<Word> second = constant(in, 2);
    const std::optional<Word> third = constant(in, 3);
    if (name == "mov" && operands.size() == in.count + 1U) {
      for (unsigned i = 0; i < in.count; ++i)
        add_field(operands[i], operands.back(), i * in.from.bits, in.from.bits, false);
    } else if (name.starts_with("cvt.") && position_in(kIntegers, name.substr(4))) {
      const bool widens = in.type.bits > type.bits;
      add_field(to, operands[1], 0, std::min(in.type.bits, type.bits), (widens ? type : in.type).is_signed());
    } else if (name == "and" && second) {
      add({to, operands[1], all & *second, 0});
    } else if (position_in("and or xor not add sub mul.lo mad.lo", name)) {
      const Flow::Kind kind = position_in("and or xor not", name) ? Flow::copy : Flow::carry;
      for (Operand from : std::span(operands).subspan(1)) add({to, from, all, 0, kind});
    } else if (name == "shl" && second && *second < type.bits) {
      add({to, operands[1], all, -static_cast<int>(*second)});
    } else if (name == "shr" && second && *second < type.bits) {
      add_field(to, operands[1], *second, type.bits - *second, type.is_signed());
    } else if (name == "bfe" && second && third && *second < type.bits && *third - 1 < type.bits - *second) {
      add_field(to, operands[1], *second, *third, type.is_signed());
    } else if (name == "prmt" && third) {
      for (int byte = 0; byte < 4; ++byte) {
        const auto choice = static_cast<int>(*third >> (4 * byte) & 15);
        const bool sign = choice & 8;
        add({to, operands[1 + (choice >> 2 & 1)], Word{0xFF} << (8 * byte),
             8 * (choice & 3) + (sign ? 7 : -8 * byte), sign ? Flow::sign : Flow::copy});
      }
    } else {
      return false;
    }
    return true;
  }

  std::vector<Word> used_;
  std::vector<Flow> flows_;
  std::span<const Word> constants_;
};

// The compiler widens no load that other threads may race with.
bool may_be_widened(const Instruction& in, std::string_view opcode) {
  const auto names = [&](std::string_view word) { return opcode.find(word) != opcode.npos; };
  constexpr std::array<std::string_view, 6> kStrong{".volatile", ".relaxed", ".acquire",
                                                    ".mmio",     ".cg",      ".cv"};
  return opcode.starts_with("ld.") && !names(".param") && std::ranges::none_of(kStrong, names) &&
         in.type.bytes() * in.count >= 4;
}

}  // namespace

void narrow_widened_loads(Function& function, std::span<const std::string_view> opcodes,
                          std::span<const Word> constants) {
  UsedBits used(function, constants);
  for (std::size_t i = 0; i < opcodes.size(); ++i) used.add(function.code[i], opcodes[i]);
  used.solve();
  for (std::size_t i = 0; i < opcodes.size(); ++i) {
    Instruction& in = function.code[i];
    if (!may_be_widened(in, opcodes[i])) continue;
    const unsigned total = in.type.bytes() * in.count;
    const std::uint32_t bytes = used.bytes_of(in);
    // A load that uses nothing of its upper half was not rounded up, so the program asked for all of it.
    if (bytes == low_bits(total) || bytes >> (total / 2) == 0) continue;
    in.run = load_used_bytes;
    in.target = bytes;
  }
}

}  // namespace sim::ptx
