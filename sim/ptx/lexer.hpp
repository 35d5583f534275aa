// Splits PTX into tokens, and reports errors with their line.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace sim::ptx {

// Both throw LoadError, with the parts joined into its message.
[[noreturn]] void malformed(std::uint32_t line, std::initializer_list<std::string_view> parts);
[[noreturn]] void unsupported(std::uint32_t line, std::initializer_list<std::string_view> parts);

struct Token {
  // A name runs on through dots, as in `ld.global.u32` and `%tid.x`. A directive is one dot and one word.
  enum Kind : std::uint8_t { end, name, directive, number, string, punctuation };
  Kind kind = end;
  std::string_view text;
  std::uint32_t line = 1;
};

struct Literal {
  enum Kind : std::uint8_t { integer, f32, f64 };
  Kind kind = integer;
  std::uint64_t bits = 0;
};

class Lexer {
 public:
  explicit Lexer(std::string_view source, std::uint32_t first_line = 1);

  const Token& peek() const { return token_; }
  std::uint32_t line() const { return token_.line; }
  Token next();
  bool accept(std::string_view text);
  void expect(std::string_view text);
  std::string_view name();
  // A number, with any sign.
  Literal literal();
  std::uint64_t integer(std::uint64_t limit);
  // The `+4`, `-4` or `+-4` after a name; zero where there is none.
  std::int64_t displacement();
  void skip_line(std::uint32_t line);
  void skip_past(std::string_view text);
  // Skips past the brace that closes the current block. False where the text ends first.
  bool skip_block();
  [[noreturn]] void expected(std::string_view what) const;

 private:
  void skip_blanks();
  Token::Kind scan();
  char at(std::size_t ahead) const;

  std::string_view source_;
  std::size_t position_ = 0;
  std::uint32_t line_ = 1;
  Token token_;
};

}  // namespace sim::ptx
