// Reads a module's directives and function bodies, in one pass.
#include "ptx/declaration.hpp"
#include "ptx/decoder.hpp"
#include "ptx/device_runtime.hpp"
#include "ptx/source_names.hpp"
#include "ptx/widened.hpp"

namespace sim::ptx {
namespace {

constexpr std::size_t kMaxParameterBytes = 32764;

class Parser {
 public:
  Parser(std::string_view source, bool linked) : lexer_(source), scopes_(program_, linked), linked_(linked) {}

  Program parse_modules() {
    do {
      scopes_.enter_module();
      program_.source_lines.enter_module();
      parse_header();
      while (lexer_.peek().kind != Token::end && !(linked_ && lexer_.peek().text == ".version"))
        parse_directive();
    } while (lexer_.peek().kind != Token::end);
    define_device_runtime();
    return std::move(program_);
  }

 private:
  void define_device_runtime() {
    // The loop counts, because parsing a definition may move the functions.
    for (std::size_t i = 0, count = program_.functions.size(); i < count; ++i) {
      const Function& function = program_.functions[i];
      const std::string_view definition = device_runtime_definition(function.name);
      if (!function.code.empty() || definition.empty()) continue;
      // The definition's lines are numbered as if they stood where the function is first used.
      lexer_ = Lexer(definition, function.first_use);
      parse_directive();
    }
  }

  void parse_header() {
    lexer_.expect(".version");
    const std::string_view version = lexer_.peek().text;
    if (lexer_.peek().kind != Token::number || version.size() < 3 || version.size() > 4 ||
        version.find_first_not_of("0123456789") != version.size() - 2 || version[version.size() - 2] != '.' ||
        version.back() < '0' || version.back() > '9') {
      lexer_.expected("a version, such as 9.0");
    }
    lexer_.next();

    lexer_.expect(".target");
    const std::uint32_t line = lexer_.line();
    do {
      const std::string_view word = lexer_.name();
      if (word.starts_with("sm_") || word.starts_with("compute_")) {
        program_.target = leading_number(word.substr(word.find('_') + 1));
      } else if (word != "debug" && !word.starts_with("texmode_")) {
        unsupported(line, {"unsupported target '", word, "'"});
      }
    } while (lexer_.accept(","));
    if (program_.target == 0) malformed(line, {".target names no architecture"});
    const std::uint32_t next_line = lexer_.line();
    if (!lexer_.accept(".address_size") || lexer_.integer(64) != 64) {
      unsupported(next_line, {"only .address_size 64 is supported"});
    }
  }

  static int leading_number(std::string_view text) {
    int value = 0;
    for (char c : text.substr(0, std::min<std::size_t>(4, text.find_first_not_of("0123456789")))) {
      value = value * 10 + (c - '0');
    }
    return value;
  }

  Linkage parse_linkage() {
    if (lexer_.accept(".extern")) return Linkage::external;
    if (lexer_.accept(".visible")) return Linkage::visible;
    return lexer_.accept(".weak") || lexer_.accept(".common") ? Linkage::weak : Linkage::internal;
  }

  void parse_directive() {
    const Linkage linkage = parse_linkage();
    if (lexer_.peek().kind != Token::directive) lexer_.expected("a directive");
    const auto [kind, word, line] = lexer_.next();
    const bool top = scopes_.at_top();
    if (word == ".global") {
      parse_variables(lexer_, scopes_, Space::global, linkage);
    } else if (word == ".const") {
      parse_variables(lexer_, scopes_, Space::constant, linkage);
    } else if (word == ".shared") {
      parse_variables(lexer_, scopes_, Space::shared, linkage);
    } else if (word == ".file") {
      program_.source_lines.parse_file(lexer_, line);
    } else if (word == ".loc") {
      program_.source_lines.parse_location(lexer_, line);
    } else if (word == ".pragma") {
      lexer_.skip_past(";");
    } else if (top && word == ".section") {
      lexer_.skip_past("}");
    } else if (top && (word == ".entry" || word == ".func")) {
      parse_function(word == ".entry", linkage, line);
    } else if (!top && word == ".reg") {
      parse_registers(lexer_, scopes_);
    } else if (!top && (word == ".local" || word == ".param")) {
      parse_variables(lexer_, scopes_, Space::local, Linkage::internal);
    } else {
      unsupported(line, {"unsupported directive '", word, "'"});
    }
  }

  std::vector<Declaration> parse_parameters() {
    std::vector<Declaration> parameters;
    if (!lexer_.accept("(") || lexer_.accept(")")) return parameters;
    do {
      if (lexer_.peek().text == ".reg") unsupported(lexer_.line(), {"unsupported .reg parameter"});
      lexer_.expect(".param");
      parameters.push_back(parse_parameter(lexer_));
    } while (lexer_.accept(","));
    lexer_.expect(")");
    return parameters;
  }

  Dim3 parse_dimensions() {
    Dim3 dimensions{1, 1, 1};
    std::size_t axis = 0;
    do {
      dimensions[axis++] = lexer_.integer(1024);
    } while (axis < dimensions.size() && lexer_.accept(","));
    return dimensions;
  }

  KernelInfo parse_attributes() {
    KernelInfo info;
    while (lexer_.peek().kind == Token::directive) {
      const auto [kind, word, line] = lexer_.next();
      if (word == ".maxntid") {
        const Dim3 limit = parse_dimensions();
        info.max_threads = limit[0] * limit[1] * limit[2];
      } else if (word == ".reqntid") {
        info.required_block = parse_dimensions();
      } else if (word == ".reqnctapercluster") {
        info.required_cluster = parse_dimensions();
      } else if (position_in(".minnctapersm .maxnctapersm .maxnreg .maxclusterrank .abi_preserve "
                             ".abi_preserve_control",
                             word)) {
        lexer_.integer(UINT32_MAX);
      } else if (word == ".pragma") {
        lexer_.skip_past(";");
      } else if (word != ".noreturn" && word != ".explicitcluster") {
        unsupported(line, {"unsupported directive '", word, "'"});
      }
    }
    return info;
  }

  std::uint32_t declare_function(std::string_view name, bool is_kernel, std::uint32_t line) {
    if (auto known = scopes_.find(name); known && known->kind == Symbol::function) {
      if (program_.functions[known->index].is_kernel == is_kernel) return known->index;
    }
    const auto index = static_cast<std::uint32_t>(program_.functions.size());
    scopes_.declare(name, {Symbol::function, {}, index}, line);
    program_.functions.push_back({.name = std::string(name), .is_kernel = is_kernel});
    return index;
  }

  // Of several definitions the first counts, unless a later one is not weak. What is left over gets a place
  // of its own, which nothing refers to.
  std::uint32_t declare_linked_function(std::string_view name, bool is_kernel, Linkage linkage,
                                        std::uint32_t line) {
    const auto fresh = static_cast<std::uint32_t>(program_.functions.size());
    const Symbol symbol = scopes_.declare_linked(name, {Symbol::function, {}, fresh});
    if (symbol.kind != Symbol::function) malformed(line, {"'", name, "' is declared twice"});
    if (symbol.index != fresh) {
      Function& known = program_.functions[symbol.index];
      if (known.is_kernel != is_kernel) malformed(line, {"'", name, "' is declared twice"});
      if (known.code.empty() || lexer_.peek().text == ";") return symbol.index;
      if (linkage == Linkage::visible && !is_kernel) {
        known = {.name = known.name, .first_use = known.first_use, .address_taken = known.address_taken};
        return symbol.index;
      }
    }
    program_.functions.push_back({.name = std::string(name), .is_kernel = is_kernel});
    return fresh;
  }

  std::vector<Slot> place(const std::vector<Declaration>& parameters, bool is_kernel) {
    std::vector<Slot> slots;
    std::size_t end = 0;
    for (const Declaration& parameter : parameters) {
      const Slot slot = is_kernel
                            ? Slot{align_up(end, parameter.alignment), parameter.size}
                            : scopes_.allocate_local(parameter.size, parameter.alignment, parameter.line);
      end = slot.offset + slot.size;
      if (is_kernel && end > kMaxParameterBytes) {
        malformed(parameter.line, {"a kernel's parameters take more than 32764 bytes"});
      }
      scopes_.declare(parameter.name,
                      {is_kernel ? Symbol::parameter : Symbol::local, parameter.type,
                       static_cast<std::uint32_t>(slot.offset), static_cast<std::uint32_t>(slot.size)},
                      parameter.line);
      slots.push_back(slot);
    }
    return slots;
  }

  void parse_function(bool is_kernel, Linkage linkage, std::uint32_t line) {
    const auto results = is_kernel ? std::vector<Declaration>{} : parse_parameters();
    const std::string_view name = lexer_.name();
    const auto parameters = parse_parameters();
    KernelInfo info = parse_attributes();
    const bool seen = !linked_ && scopes_.find(name).has_value();
    const std::uint32_t index = scopes_.is_linked(linkage)
                                    ? declare_linked_function(name, is_kernel, linkage, line)
                                    : declare_function(name, is_kernel, line);

    program_.source_lines.enter_function(line);
    scopes_.enter_function(index);
    scopes_.open(line);
    Function& function = scopes_.function();
    Call signature{place(results, false), place(parameters, is_kernel)};
    if (seen && !function.accepts(signature))
      malformed(line, {"'", name, "' was declared with other parameters"});
    if (function.code.empty()) function.signature = std::move(signature);
    if (lexer_.accept(";")) return scopes_.close();

    if (!function.code.empty()) malformed(line, {"'", name, "' is defined twice"});
    lexer_.expect("{");
    parse_or_refuse_body();
    if (!is_kernel || scopes_.find(name).value_or(Symbol{}).index != index) return;
    info.name = name;
    info.source_name = kernel_name(info.name);
    info.parameters = function.signature.arguments;
    if (!parameters.empty())
      info.parameter_bytes = info.parameters.back().offset + info.parameters.back().size;
    info.local_bytes = function.frame_bytes;
    program_.kernel_infos.push_back(std::move(info));
    program_.kernels.push_back({index, line});
  }

  // A function that cannot be run refuses only the kernels that can reach it.
  void parse_or_refuse_body() {
    const Lexer start = lexer_;
    Function& function = scopes_.function();
    opcodes_.clear();
    try {
      parse_body();
      opcodes_.resize(function.code.size());
      narrow_widened_loads(function, opcodes_, program_.constants);
    } catch (const LoadError& error) {
      lexer_ = start;
      if (error.kind() != LoadError::Kind::unsupported || !lexer_.skip_block()) throw;
      scopes_.abandon_function();
      function.refusal = error.what();
      function.code.clear();
      decode({.opcode = "trap", .line = start.line()}, scopes_);
    }
  }

  void parse_body() {
    std::size_t depth = 1;
    while (depth != 0) {
      const std::uint32_t line = lexer_.line();
      if (lexer_.accept("{")) {
        scopes_.open(line);
        ++depth;
      } else if (lexer_.accept("}")) {
        if (--depth == 0) decode({.opcode = "ret", .line = line}, scopes_);
        scopes_.close();
      } else if (lexer_.peek().kind == Token::directive) {
        parse_directive();
      } else if (!lexer_.accept(";")) {
        parse_statement();
      }
    }
  }

  void parse_statement() {
    Statement statement{.line = lexer_.line()};
    if (lexer_.accept("@")) statement.guard = parse_term(lexer_);
    if (lexer_.peek().kind != Token::name) lexer_.expected("an instruction");
    statement.opcode = lexer_.name();
    if (!statement.guard && lexer_.accept(":")) return parse_label(statement.opcode, statement.line);
    // What we can't run often has operands that we can't read, and its name is the better message.
    require_known(statement);
    statement.arguments = parse_arguments(lexer_);
    decode(statement, scopes_);
    opcodes_.resize(scopes_.function().code.size());
    opcodes_.back() = statement.opcode;
  }

  void parse_label(std::string_view name, std::uint32_t line) {
    if (lexer_.accept(".branchtargets")) {
      Symbol list{Symbol::labels, {}, static_cast<std::uint32_t>(scopes_.function().labels.size())};
      do {
        scopes_.use_label(lexer_.name(), line);
        ++list.size;
      } while (lexer_.accept(","));
      lexer_.expect(";");
      scopes_.declare(name, list, line);
    } else if (lexer_.accept(".callprototype") || lexer_.accept(".calltargets")) {
      // An indirect call is checked against the function that it reaches.
      lexer_.skip_past(";");
      scopes_.declare(name, {Symbol::prototype}, line);
    } else {
      scopes_.define_label(name, line);
    }
  }

  Lexer lexer_;
  Program program_;
  Scopes scopes_;
  const bool linked_;
  std::vector<std::string_view> opcodes_;  // Those of the current function's instructions.
};

}  // namespace

Program parse(std::string_view source, bool linked) { return Parser(source, linked).parse_modules(); }

}  // namespace sim::ptx
