#include "ptx/lexer.hpp"

#include <algorithm>
#include <bit>
#include <charconv>

#include "ptx/engine.hpp"

namespace sim::ptx {
namespace {

[[noreturn]] void refuse(LoadError::Kind kind, std::uint32_t line,
                         std::initializer_list<std::string_view> parts) {
  constexpr std::size_t kLongestPart = 400;
  std::string message = "PTX line " + std::to_string(line) + ": ";
  for (std::string_view part : parts) {
    for (char c : part.substr(0, kLongestPart)) message += c >= ' ' && c <= '~' ? c : '?';
  }
  throw LoadError(kind, message);
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$'; }
bool is_word(char c) { return is_letter(c) || is_digit(c); }

template <class T, class... Base>
bool parse_whole(std::string_view text, T& value, Base... base) {
  auto [end, error] = std::from_chars(text.begin(), text.end(), value, base...);
  return error == std::errc{} && end == text.end();
}

std::optional<Literal> parse_number(std::string_view text) {
  Literal result;
  const int prefix = text.size() > 2 && text[0] == '0' ? text[1] | 0x20 : 0;
  if (prefix == 'f' || prefix == 'd') {
    result.kind = prefix == 'f' ? Literal::f32 : Literal::f64;
    if (text.size() != (prefix == 'f' ? 10 : 18) || !parse_whole(text.substr(2), result.bits, 16)) return {};
    return result;
  }
  if (prefix != 'x' && text.find_first_of(".eE") != text.npos) {
    double value = 0;
    if (!parse_whole(text, value)) return {};
    return Literal{Literal::f64, std::bit_cast<std::uint64_t>(value)};
  }
  if (text.ends_with('U')) text.remove_suffix(1);
  int base = text[0] == '0' ? 8 : 10;
  if (prefix == 'x' || prefix == 'b') {
    base = prefix == 'x' ? 16 : 2;
    text.remove_prefix(2);
  }
  if (!parse_whole(text, result.bits, base)) return {};
  return result;
}

}  // namespace

void malformed(std::uint32_t line, std::initializer_list<std::string_view> parts) {
  refuse(LoadError::Kind::malformed, line, parts);
}

void unsupported(std::uint32_t line, std::initializer_list<std::string_view> parts) {
  refuse(LoadError::Kind::unsupported, line, parts);
}

Lexer::Lexer(std::string_view source, std::uint32_t first_line) : source_(source), line_(first_line) {
  if (source_.starts_with("\xEF\xBB\xBF")) source_.remove_prefix(3);
  while (source_.ends_with('\0')) source_.remove_suffix(1);
  next();
}

char Lexer::at(std::size_t ahead) const {
  return position_ + ahead < source_.size() ? source_[position_ + ahead] : '\0';
}

void Lexer::skip_blanks() {
  while (true) {
    const char c = at(0);
    std::size_t end = position_ + 1;
    if (c == '/' && at(1) == '/') {
      end = std::min(source_.find('\n', position_), source_.size());
    } else if (c == '/' && at(1) == '*') {
      end = source_.find("*/", position_ + 2);
      if (end == source_.npos) malformed(line_, {"a comment never ends"});
      end += 2;
    } else if (c != ' ' && (c < '\t' || c > '\r')) {
      return;
    }
    for (; position_ < end; ++position_) line_ += source_[position_] == '\n';
  }
}

Token::Kind Lexer::scan() {
  if (position_ == source_.size()) return Token::end;
  const char first = source_[position_++];
  if (is_letter(first) || first == '%') {
    while (is_word(at(0)) || at(0) == '.' || (at(0) == ':' && at(1) == ':'))
      position_ += at(0) == ':' ? 2 : 1;
    return Token::name;
  }
  if (first == '.' && is_letter(at(0))) {
    while (is_word(at(0))) ++position_;
    return Token::directive;
  }
  if (is_digit(first)) {
    const bool decimal = first != '0' || !is_letter(at(0));
    while (is_word(at(0)) || at(0) == '.') {
      position_ += decimal && (at(0) | 0x20) == 'e' && (at(1) == '+' || at(1) == '-') ? 2 : 1;
    }
    return Token::number;
  }
  if (first == '"') {
    for (; at(0) != '"'; position_ += at(0) == '\\' ? 2 : 1) {
      if (at(0) == '\0' || at(0) == '\n') malformed(line_, {"a string never ends"});
    }
    ++position_;
    return Token::string;
  }
  if (first < '!' || first > '~') {
    malformed(line_, {"stray byte ", std::to_string(static_cast<unsigned char>(first))});
  }
  return Token::punctuation;
}

Token Lexer::next() {
  const Token current = token_;
  skip_blanks();
  const std::size_t begin = position_;
  const Token::Kind kind = scan();
  token_ = {kind, source_.substr(begin, position_ - begin), kind == Token::end ? current.line : line_};
  return current;
}

bool Lexer::accept(std::string_view text) {
  if (token_.text != text) return false;
  next();
  return true;
}

void Lexer::expect(std::string_view text) {
  if (!accept(text)) expected(std::string("'").append(text).append("'"));
}

std::string_view Lexer::name() {
  if (token_.kind != Token::name) expected("a name");
  return next().text;
}

Literal Lexer::literal() {
  const bool negative = accept("-");
  if (token_.kind != Token::number) expected("a number");
  std::optional<Literal> value = parse_number(token_.text);
  if (!value) malformed(line(), {"bad number '", token_.text, "'"});
  next();
  if (negative && value->kind == Literal::integer) {
    value->bits = -value->bits;
  } else if (negative) {
    value->bits ^= std::uint64_t{1} << (value->kind == Literal::f32 ? 31 : 63);
  }
  return *value;
}

std::uint64_t Lexer::integer(std::uint64_t limit) {
  const std::uint32_t where = line();
  const Literal value = literal();
  if (value.kind != Literal::integer) malformed(where, {"expected an integer"});
  if (value.bits > limit) malformed(where, {"expected an integer from 0 to ", std::to_string(limit)});
  return value.bits;
}

std::int64_t Lexer::displacement() {
  return accept("+") || token_.text == "-" ? static_cast<std::int64_t>(integer(UINT64_MAX)) : 0;
}

void Lexer::skip_line(std::uint32_t line) {
  while (token_.kind != Token::end && token_.line == line) next();
}

void Lexer::skip_past(std::string_view text) {
  while (token_.kind != Token::end && token_.text != text) next();
  expect(text);
}

bool Lexer::skip_block() {
  for (std::size_t depth = 1; depth != 0; next()) {
    if (token_.kind == Token::end) return false;
    if (token_.text == "{") ++depth;
    if (token_.text == "}") --depth;
  }
  return true;
}

void Lexer::expected(std::string_view what) const {
  if (token_.kind == Token::end) malformed(line(), {"expected ", what, ", but the text ends"});
  malformed(line(), {"expected ", what, ", found '", token_.text, "'"});
}

}  // namespace sim::ptx
