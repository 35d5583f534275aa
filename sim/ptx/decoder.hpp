// Turns a statement into an instruction. Each opcode has a rule, which takes the modifiers and operands that
// it knows. Whatever it leaves is refused, so nothing is ever ignored by oversight.
#pragma once

#include "ptx/scope.hpp"
#include "ptx/statement.hpp"

namespace sim::ptx {

// Sets of modifiers and types are written as words with spaces between them.
std::optional<std::uint8_t> position_in(std::string_view words, std::string_view word);

class Decoder {
 public:
  Decoder(const Statement& statement, Scopes& scopes);

  Instruction in;

  Scopes& scopes() { return scopes_; }
  std::string_view name() const { return name_; }

  // Each takes the first modifier that is one of `words`.
  std::optional<std::uint8_t> option(std::string_view words);
  bool flag(std::string_view words) { return option(words).has_value(); }
  std::uint8_t choice(std::string_view words);
  Type type(std::string_view words);
  bool has(std::string_view words) const;
  bool has_float_type() const;
  bool rounding(std::string_view words = "rn rz rm rp");
  Space space();
  // Refuses a combination of modifiers.
  void require(bool supported) const;

  // Each takes the next operand. A .b128 value becomes two operands of 64 bits.
  void destination(Type type, unsigned count = 1);
  void source(Type type, unsigned count = 1);
  // A destination and `count` sources, all of the instruction's type.
  void operands(unsigned count);
  // `d` or `d|p`; two operands either way.
  void destination_pair(Type first, Type second);
  // Sets the instruction's offset and address width, and settles the space of a parameter.
  void address();
  void constant(Word value) { in.operands.push_back(scopes_.constant(value)); }
  std::size_t remaining() const { return statement_.arguments.size() - next_; }
  const Argument& peek(std::size_t ahead = 0) const;
  const Argument& take(Argument::Shape shape);
  Symbol lookup(const Term& term);

  [[noreturn]] void fail(std::string_view problem, std::string_view subject = {}) const;
  void finish();

 private:
  void refuse_leftovers() const;
  const std::vector<Term>& take_values(unsigned count);
  void write(const Term& term, Type type);
  void read(const Term& term, Type type);
  void push_register(const Term& term, const Symbol& symbol, Type type);
  Operand address_of(const Symbol& symbol, Word displacement);
  // Computes an operand that is no register, with an instruction of its own before this one.
  Operand compute(Instruction helper);

  const Statement& statement_;
  Scopes& scopes_;
  std::string_view name_;
  std::vector<std::string_view> modifiers_;
  std::size_t next_ = 0;
  std::size_t temporaries_ = 0;
};

struct Rule {
  std::string_view names;
  void (*decode)(Decoder&);
  // Several opcodes have both an integer rule and a floating-point one.
  bool floating_only = false;
};

using Rules = std::span<const Rule>;
Rules access_rules();
Rules atomic_rules();
Rules barrier_rules();
Rules bit_rules();
Rules collective_rules();
Rules compare_rules();
Rules control_rules();
Rules convert_rules();
Rules copy_rules();
Rules floating_rules();
Rules integer_rules();
Rules matrix_access_rules();
Rules matrix_product_rules();
Rules mbarrier_rules();
Rules video_rules();

// bar.warp.sync, which is a collective under the name of a barrier.
void decode_warp_sync(Decoder& d);

void require_known(const Statement& statement);
// Appends to the current function's code.
void decode(const Statement& statement, Scopes& scopes);

}  // namespace sim::ptx
