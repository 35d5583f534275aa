#include "ptx/declaration.hpp"

#include <bit>

#include "ptx/statement.hpp"

namespace sim::ptx {
namespace {

constexpr std::uint64_t kMaxVariable = std::uint64_t{1} << 40;
constexpr std::uint64_t kMaxAlignment = 1U << 16;

std::size_t parse_alignment(Lexer& lexer) {
  const std::uint32_t line = lexer.line();
  const std::uint64_t alignment = lexer.integer(kMaxAlignment);
  if (!std::has_single_bit(alignment)) malformed(line, {"an alignment must be a power of two"});
  return alignment;
}

// The directives before the name. The size is that of one element.
Declaration parse_element(Lexer& lexer) {
  Declaration element{.line = lexer.line()};
  std::size_t alignment = 0;
  std::size_t count = 1;
  bool pointer = false;  // What follows .ptr describes the target.
  while (lexer.peek().kind == Token::directive) {
    const Token token = lexer.next();
    const std::string_view word = token.text.substr(1);
    if (word == "align") {
      const std::size_t value = parse_alignment(lexer);
      if (!pointer) alignment = value;
    } else if (word == "v2" || word == "v4") {
      count = word[1] - '0';
    } else if (word == "attribute") {
      lexer.expect("(");
      if (!lexer.accept(".managed"))
        unsupported(token.line, {"unsupported attribute '", lexer.peek().text, "'"});
      lexer.expect(")");
      element.managed = true;
    } else if (word == "ptr") {
      pointer = true;
    } else if (auto type = find_type(word); type && element.type.bits == 0) {
      element.type = *type;
    } else if (!pointer || (word != "global" && word != "shared" && word != "const" && word != "local")) {
      unsupported(token.line, {"unsupported '", token.text, "' in a declaration"});
    }
  }
  if (element.type.bits == 0) lexer.expected("a type");
  element.size = element.type.bytes() * count;
  element.alignment = alignment != 0 ? alignment : element.size;
  return element;
}

Declaration parse_declarator(Lexer& lexer, Declaration declaration) {
  if (declaration.type == kPred) malformed(declaration.line, {"only a register can be a predicate"});
  declaration.name = lexer.name();
  while (lexer.accept("[")) {
    const std::uint64_t limit = kMaxVariable / std::max<std::size_t>(declaration.size, 1);
    declaration.size *= lexer.peek().text == "]" ? 0 : lexer.integer(limit);
    lexer.expect("]");
  }
  return declaration;
}

// `name`, `generic(name)` or either with a displacement.
Relocation parse_address(Lexer& lexer, Scopes& scopes) {
  const std::uint32_t line = lexer.line();
  std::string_view name = lexer.name();
  if (name == "generic" && lexer.accept("(")) {
    name = lexer.name();
    lexer.expect(")");
  }
  Relocation relocation{.addend = static_cast<Word>(lexer.displacement())};
  const std::optional<Symbol> symbol = scopes.find(name);
  if (!symbol) malformed(line, {"unknown name '", name, "'"});
  if (symbol->kind == Symbol::variable) {
    relocation.variable = symbol->index;
  } else if (symbol->kind == Symbol::function) {
    Function& function = scopes.program().functions[symbol->index];
    function.address_taken = true;
    if (function.first_use == 0) function.first_use = line;
    relocation.addend += kFunctionWindow + symbol->index;
  } else {
    unsupported(line, {"the address of '", name, "' is not known at load"});
  }
  return relocation;
}

void parse_value(Lexer& lexer, Scopes& scopes, Type type, InitialValue& value) {
  const std::uint32_t line = lexer.line();
  if (lexer.peek().text == "{") unsupported(line, {"unsupported nested braces in an initializer"});
  Word bits = 0;
  std::optional<Relocation> relocation;
  if (lexer.peek().kind == Token::name) {
    relocation = parse_address(lexer, scopes);
    relocation->size = type.bytes();
  } else if (const Literal literal = lexer.literal(); lexer.accept("(")) {
    // One byte of an address, as in 0xFF00(name).
    const unsigned shift = std::countr_zero(literal.bits) & 56;
    if (literal.bits != Word{0xFF} << shift) malformed(line, {"a mask must select one byte"});
    relocation = parse_address(lexer, scopes);
    relocation->size = 1;
    relocation->shift = shift;
    lexer.expect(")");
  } else {
    bits = encode(literal, type, line);
  }
  if (relocation) {
    relocation->offset = value.bytes.size();
    value.relocations.push_back(*relocation);
  }
  for (unsigned i = 0; i < type.bytes(); ++i) value.bytes.push_back(static_cast<std::byte>(bits >> (8 * i)));
}

// It has no size until it is defined.
std::uint32_t declare_variable(Scopes& scopes, const Declaration& declared, bool constant, Linkage linkage) {
  Program& program = scopes.program();
  Symbol symbol{Symbol::variable, declared.type, static_cast<std::uint32_t>(program.variables.size())};
  if (scopes.is_linked(linkage)) {
    symbol = scopes.declare_linked(declared.name, symbol);
    if (symbol.kind != Symbol::variable)
      malformed(declared.line, {"'", declared.name, "' is declared twice"});
  } else {
    scopes.declare(declared.name, symbol, declared.line);
  }
  if (symbol.index == program.variables.size()) {
    program.variables.push_back({.name = std::string(declared.name), .constant = constant});
    program.initial_values.emplace_back();
  }
  return symbol.index;
}

void define_variable(Lexer& lexer, Scopes& scopes, const Declaration& declared, bool constant,
                     Linkage linkage) {
  Program& program = scopes.program();
  const std::uint32_t index = declare_variable(scopes, declared, constant, linkage);
  InitialValue value;
  if (lexer.accept("=")) {
    if (declared.type.bytes() > sizeof(Word)) unsupported(declared.line, {"unsupported .b128 initializer"});
    const bool braced = lexer.accept("{");
    do {
      parse_value(lexer, scopes, declared.type, value);
    } while (braced && lexer.accept(","));
    if (braced) lexer.expect("}");
  }
  const std::size_t size = declared.size != 0 ? declared.size : value.bytes.size();
  if (size == 0) malformed(declared.line, {"'", declared.name, "' has no size"});
  if (value.bytes.size() > size)
    malformed(declared.line, {"'", declared.name, "' has too many initial values"});
  if (linkage == Linkage::weak && program.variables[index].size != 0) return;
  program.variables[index] = {std::string(declared.name), size, declared.alignment, constant,
                              declared.managed};
  program.initial_values[index] = std::move(value);
}

}  // namespace

Declaration parse_parameter(Lexer& lexer) { return parse_declarator(lexer, parse_element(lexer)); }

void parse_registers(Lexer& lexer, Scopes& scopes) {
  const Declaration element = parse_element(lexer);
  if (element.size > element.type.bytes()) unsupported(element.line, {"unsupported vector register"});
  do {
    const std::string_view name = lexer.name();
    std::optional<std::uint64_t> count;
    if (lexer.accept("<")) {
      count = lexer.integer(UINT32_MAX);
      lexer.expect(">");
    }
    scopes.declare_registers(name, element.type, count, element.line);
  } while (lexer.accept(","));
  lexer.expect(";");
}

void parse_variables(Lexer& lexer, Scopes& scopes, Space space, Linkage linkage) {
  const bool external = linkage == Linkage::external;
  const Declaration element = parse_element(lexer);
  do {
    const Declaration declared = parse_declarator(lexer, element);
    Symbol symbol{Symbol::external, declared.type};
    if (space == Space::local) {
      symbol.kind = Symbol::local;
      symbol.index = scopes.allocate_local(declared.size, declared.alignment, declared.line).offset;
      symbol.size = declared.size;
    } else if (space == Space::shared && (!external || declared.size == 0)) {
      symbol.kind = Symbol::shared;
      symbol.index = scopes.program().shared_variables.size();
      scopes.program().shared_variables.push_back(
          {declared.size, declared.alignment, external, std::string(declared.name)});
    } else if (!external) {
      define_variable(lexer, scopes, declared, space == Space::constant, linkage);
      continue;
    } else if (space != Space::shared && scopes.is_linked(linkage)) {
      declare_variable(scopes, declared, space == Space::constant, linkage);
      continue;
    }
    scopes.declare(declared.name, symbol, declared.line);
  } while (lexer.accept(","));
  lexer.expect(";");
}

}  // namespace sim::ptx
