#pragma once

#include <string>
#include <string_view>

#include "tenure/program.hpp"

namespace tenure::detail {

struct Source {
  // Throws unless this type of source compiles to `target`.
  void require_target(CodeType target) const;

  std::string text;
  SourceType type;
  ProgramOptions options;  // Its arch is always set.
};

// Checks the text and the options, and converts the text from the encoding that an editor saved it in.
Source make_source(std::string text, SourceType type, ProgramOptions options);
// Throws if text for a C function has a NUL in it. `what` names the text in the error.
void refuse_nul(std::string_view text, std::string_view what);

}  // namespace tenure::detail
