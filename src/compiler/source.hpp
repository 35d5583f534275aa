#pragma once

#include <string>
#include <string_view>

#include "tenure/program.hpp"

namespace tenure::detail {

struct Source {
  // Throws unless its compiler can make that.
  void require_target(CodeType target) const;

  std::string text;
  SourceType type;
  ProgramOptions options;  // With its arch.
};

// Checks it, and undoes what an editor may have done to the text.
Source make_source(std::string text, SourceType type, ProgramOptions options);
// For text that a C function is to get. `what` names it in the error.
void refuse_nul(std::string_view text, std::string_view what);

}  // namespace tenure::detail
