#include "ptx/source_lines.hpp"

#include <charconv>

namespace sim::ptx {
namespace {

bool is_on(const Lexer& lexer, std::uint32_t line) {
  return lexer.peek().kind != Token::end && lexer.line() == line;
}

// Zero where there is none. Line information that cannot be read is no reason to refuse a module.
std::uint64_t take_number(Lexer& lexer, std::uint32_t line) {
  std::uint64_t number = 0;
  if (!is_on(lexer, line) || lexer.peek().kind != Token::number) return number;
  const std::string_view text = lexer.next().text;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

}  // namespace

void SourceLines::parse_file(Lexer& lexer, std::uint32_t line) {
  std::string& path = files_[{module_, take_number(lexer, line)}];
  while (is_on(lexer, line) && lexer.peek().kind == Token::string) {
    const std::string_view quoted = lexer.next().text;
    path.append(path.empty() ? "" : "/").append(quoted.substr(1, quoted.size() - 2));
  }
  lexer.skip_line(line);
}

SourceLines::Location SourceLines::parse_position(Lexer& lexer, std::uint32_t line) const {
  return {{module_, take_number(lexer, line)}, take_number(lexer, line), take_number(lexer, line)};
}

void SourceLines::parse_location(Lexer& lexer, std::uint32_t line) {
  const Location location = parse_position(lexer, line);
  Location outermost = location;
  while (is_on(lexer, line)) {
    if (lexer.next().text != "inlined_at") continue;
    outermost = parse_position(lexer, line);
    if (const auto known = outermost_.find(outermost); known != outermost_.end()) outermost = known->second;
  }
  outermost_[location] = outermost;
  spans_[line] = {location, outermost};
}

std::string SourceLines::name(const Location& location) const {
  const auto file = files_.find(location.file);
  return file == files_.end() || location.line == 0 ? "" : file->second + ":" + std::to_string(location.line);
}

std::string SourceLines::at(std::uint32_t line) const {
  const auto next = spans_.upper_bound(line);
  if (next == spans_.begin()) return {};
  const std::string inner = name(std::prev(next)->second.location);
  const std::string outer = name(std::prev(next)->second.outermost);
  if (inner.empty() || outer.empty() || inner == outer) return inner.empty() ? outer : inner;
  return inner + ", inlined at " + outer;
}

}  // namespace sim::ptx
