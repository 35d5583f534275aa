// Finds the line of CUDA source behind a line of PTX, from the .file and .loc directives.
#pragma once

#include <map>
#include <string>

#include "ptx/lexer.hpp"

namespace sim::ptx {

class SourceLines {
 public:
  // Each module that is linked numbers its files anew.
  void enter_module() { ++module_; }
  // Says that the PTX from `line` on has no known source, until the next .loc.
  void enter_function(std::uint32_t line) { spans_[line] = {}; }
  // Each reads the rest of its directive, which is on `line`.
  void parse_file(Lexer& lexer, std::uint32_t line);
  void parse_location(Lexer& lexer, std::uint32_t line);

  // Such as "k.cu:2", or "sum.cuh:7, inlined at k.cu:2". Empty where it is unknown.
  std::string at(std::uint32_t line) const;

 private:
  using File = std::pair<std::uint32_t, std::uint64_t>;  // The module, and the file's number in it.
  struct Location {
    File file;
    std::uint64_t line = 0;
    std::uint64_t column = 0;
    auto operator<=>(const Location&) const = default;
  };
  struct Span {
    Location location;
    Location outermost;  // The call in the function itself, for inlined code.
  };

  Location parse_position(Lexer& lexer, std::uint32_t line) const;
  std::string name(const Location& location) const;

  std::uint32_t module_ = 0;
  std::map<File, std::string> files_;
  std::map<std::uint32_t, Span> spans_;     // By their first line of PTX.
  std::map<Location, Location> outermost_;  // As of the latest .loc of each location.
};

}  // namespace sim::ptx
