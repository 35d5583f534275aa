#include "ptx/decoder.hpp"

#include <algorithm>

#include "ptx/context.hpp"
#include "ptx/special.hpp"
#include "ptx/undefined.hpp"

namespace sim::ptx {
namespace {

Word displace(const Instruction& in, Word base) { return base + in.offset; }
Word invert(const Instruction&, Word predicate) { return ~predicate & 1; }

void variable_address(Context& context, const Instruction& in, Lanes lanes) {
  context.broadcast(in.operands[0], lanes, context.launch.variables[in.target] + in.offset);
}

void shared_address(Context& context, const Instruction& in, Lanes lanes) {
  const auto& addresses = context.kernel.shared_addresses;
  const auto found = std::lower_bound(addresses.begin(), addresses.end(), std::pair{in.target, 0U});
  const bool dynamic = found == addresses.end() || found->first != in.target;
  context.broadcast(in.operands[0], lanes,
                    (dynamic ? context.kernel.dynamic_shared : found->second) + in.offset);
}

}  // namespace

std::optional<std::uint8_t> position_in(std::string_view words, std::string_view word) {
  std::uint8_t position = 0;
  for (std::size_t begin = 0; begin < words.size(); ++position) {
    const std::size_t end = std::min(words.find(' ', begin), words.size());
    if (words.substr(begin, end - begin) == word) return position;
    begin = end + 1;
  }
  return std::nullopt;
}

Decoder::Decoder(const Statement& statement, Scopes& scopes) : statement_(statement), scopes_(scopes) {
  in.line = statement.line;
  std::string_view rest = statement.opcode;
  name_ = rest.substr(0, rest.find('.'));
  for (rest.remove_prefix(name_.size()); !rest.empty(); rest.remove_prefix(modifiers_.back().size() + 1)) {
    modifiers_.push_back(rest.substr(1, rest.find('.', 1) - 1));
  }
  in.propagation = propagation_of(name_);
  if (!statement.guard) return;
  const Symbol guard = lookup(*statement.guard);
  if (guard.kind != Symbol::reg || guard.type != kPred) fail("has a guard that is no predicate");
  in.guard = guard.index;
  in.guard_negated = statement.guard->negated;
}

std::optional<std::uint8_t> Decoder::option(std::string_view words) {
  for (auto modifier = modifiers_.begin(); modifier != modifiers_.end(); ++modifier) {
    if (const auto position = position_in(words, *modifier)) {
      modifiers_.erase(modifier);
      return position;
    }
  }
  return std::nullopt;
}

std::uint8_t Decoder::choice(std::string_view words) {
  const auto position = option(words);
  require(position.has_value());
  return *position;
}

Type Decoder::type(std::string_view words) {
  const auto found =
      std::ranges::find_if(modifiers_, [&](auto word) { return position_in(words, word).has_value(); });
  require(found != modifiers_.end());
  const Type type = find_type(*found).value();
  modifiers_.erase(found);
  return type;
}

bool Decoder::has(std::string_view words) const {
  return std::ranges::any_of(modifiers_, [&](auto word) { return position_in(words, word).has_value(); });
}

bool Decoder::has_float_type() const { return has("f32 f64 f16 f16x2 bf16 bf16x2 f32x2"); }

bool Decoder::rounding(std::string_view words) {
  const auto position = option(words);
  if (position) in.rounding = static_cast<Rounding>(*position);
  return position.has_value();
}

Space Decoder::space() {
  if (flag("global")) return Space::global;
  if (flag("const")) return Space::constant;
  if (flag("shared shared::cta shared::cluster")) return Space::shared;
  if (flag("local param::func")) return Space::local;
  return flag("param param::entry") ? Space::parameter : Space::generic;
}

void Decoder::require(bool supported) const {
  if (!supported) unsupported(in.line, {"unsupported instruction '", statement_.opcode, "'"});
}

void Decoder::refuse_leftovers() const {
  if (!modifiers_.empty()) {
    unsupported(in.line, {"unsupported modifier '.", modifiers_.front(), "' in '", statement_.opcode, "'"});
  }
}

void Decoder::fail(std::string_view problem, std::string_view subject) const {
  // Rules take their modifiers first. One that is left may be why the operands look wrong.
  if (next_ != 0) refuse_leftovers();
  const std::string_view quote = subject.empty() ? "" : "'";
  malformed(in.line, {"'", statement_.opcode, "' ", problem, quote, subject, quote});
}

const Argument& Decoder::peek(std::size_t ahead) const {
  if (ahead >= remaining()) fail("has too few operands");
  return statement_.arguments[next_ + ahead];
}

const Argument& Decoder::take(Argument::Shape shape) {
  const Argument& argument = peek();
  ++next_;
  if (argument.shape != shape) fail("has the wrong form in operand " + std::to_string(next_));
  return argument;
}

const std::vector<Term>& Decoder::take_values(unsigned count) {
  const bool braced = count > 1 || peek().shape == Argument::vector;
  const std::vector<Term>& terms = take(braced ? Argument::vector : Argument::plain).terms;
  if (terms.size() != count) fail("has a vector of the wrong length");
  return terms;
}

Symbol Decoder::lookup(const Term& term) {
  if (term.name.empty()) fail("has a number where a name belongs");
  const std::optional<Symbol> symbol = scopes_.find(term.name);
  if (!symbol && term.name.find('.') != term.name.npos)
    unsupported(in.line, {"unsupported component '", term.name, "'"});
  if (!symbol) fail("uses the unknown name ", term.name);
  if (symbol->kind == Symbol::external)
    unsupported(in.line, {"unresolved external variable '", term.name, "'"});
  if (symbol->kind == Symbol::function) {
    Function& function = scopes_.program().functions[symbol->index];
    if (function.first_use == 0) function.first_use = in.line;
  }
  return *symbol;
}

void Decoder::push_register(const Term& term, const Symbol& symbol, Type type) {
  if (symbol.kind != Symbol::reg || term.literal.bits != 0) fail("needs a plain register, not ", term.name);
  if ((symbol.type == kPred) != (type == kPred) || symbol.type.width() < type.width()) {
    fail("has a register of the wrong type: ", term.name);
  }
  in.operands.push_back(symbol.index);
  if (type.bits == 128) in.operands.push_back(symbol.index + 1);
}

void Decoder::write(const Term& term, Type type) {
  if (term.negated) fail("negates its destination");
  if (term.name != "_") return push_register(term, lookup(term), type);
  in.operands.insert(in.operands.end(), type.bits == 128 ? 2 : 1, kSink);
}

void Decoder::read(const Term& term, Type type) {
  if (term.negated && type != kPred) fail("negates what is no predicate");
  if (type.bits == 128) return push_register(term, lookup(term), type);
  if (term.name.empty()) {
    constant(encode(term.literal, type, in.line));
  } else if (auto special = scopes_.find(term.name) ? std::nullopt
                                                    : read_special(term.name, scopes_.function(), in.line)) {
    if (term.literal.bits != 0) fail("needs a plain register, not ", term.name);
    in.operands.push_back(compute(std::move(*special)));
  } else if (const Symbol symbol = lookup(term); symbol.kind == Symbol::reg) {
    push_register(term, symbol, type);
  } else {
    in.operands.push_back(address_of(symbol, term.literal.bits));
  }
  if (term.negated) in.operands.back() = compute({.run = lanewise<invert>, .operands = {in.operands.back()}});
}

Operand Decoder::compute(Instruction helper) {
  const Operand result = scopes_.temporary(temporaries_++);
  helper.operands.insert(helper.operands.begin(), result);
  helper.results = 1;
  helper.line = in.line;
  scopes_.function().code.push_back(std::move(helper));
  return result;
}

Operand Decoder::address_of(const Symbol& symbol, Word displacement) {
  switch (symbol.kind) {
    case Symbol::variable:
      return compute({.run = variable_address, .target = symbol.index, .offset = displacement});
    case Symbol::shared:
      scopes_.function().shared_variables.push_back(symbol.index);
      return compute({.run = shared_address, .target = symbol.index, .offset = displacement});
    case Symbol::local:
      return compute(
          {.run = lanewise<displace>, .operands = {kFramePointer}, .offset = symbol.index + displacement});
    case Symbol::parameter: return scopes_.constant(symbol.index + displacement);
    case Symbol::function:
      scopes_.program().functions[symbol.index].address_taken = true;
      return scopes_.constant(kFunctionWindow + symbol.index + displacement);
    default: fail("takes the address of what has none");
  }
}

void Decoder::destination(Type type, unsigned count) {
  for (const Term& term : take_values(count)) write(term, type);
  in.results = in.operands.size();
}

void Decoder::source(Type type, unsigned count) {
  for (const Term& term : take_values(count)) read(term, type);
}

void Decoder::operands(unsigned count) {
  destination(in.type);
  for (unsigned i = 0; i < count; ++i) source(in.type);
}

void Decoder::destination_pair(Type first, Type second) {
  if (peek().shape != Argument::pair) {
    destination(first);
    return in.operands.push_back(kSink);
  }
  const std::vector<Term>& terms = take(Argument::pair).terms;
  write(terms[0], first);
  write(terms[1], second);
  in.results = in.operands.size();
}

void Decoder::address() {
  const std::vector<Term>& terms = take(Argument::address).terms;
  const Term& term = terms[0];
  if (terms.size() != 1 || term.negated || term.literal.kind != Literal::integer) fail("has a bad address");
  in.offset = term.literal.bits;
  if (term.name.empty()) return constant(0);

  const Symbol symbol = lookup(term);
  if (symbol.kind == Symbol::reg) {
    if (symbol.type.width() != 32 && symbol.type.width() != 64)
      fail("has a bad address register: ", term.name);
    if (in.space == Space::parameter && !scopes_.function().is_kernel) in.space = Space::local;
    in.address_bits = symbol.type.width();
    return in.operands.push_back(symbol.index);
  }
  Space home = Space::global;
  if (symbol.kind == Symbol::shared) home = Space::shared;
  if (symbol.kind == Symbol::local) home = Space::local;
  if (symbol.kind == Symbol::parameter) home = Space::parameter;
  if (symbol.kind == Symbol::variable && scopes_.program().variables.at(symbol.index).constant)
    home = Space::constant;
  if (in.space != home && in.space != Space::generic &&
      (in.space != Space::parameter || home != Space::local)) {
    fail("names the wrong state space for ", term.name);
  }
  in.space = home;
  if (home != Space::local) return in.operands.push_back(address_of(symbol, 0));
  in.offset += symbol.index;
  in.operands.push_back(kFramePointer);
}

void Decoder::finish() {
  refuse_leftovers();
  if (remaining() != 0) fail("has too many operands");
  scopes_.function().code.push_back(std::move(in));
}

}  // namespace sim::ptx
