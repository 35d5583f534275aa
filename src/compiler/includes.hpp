// Finds the files that a C++ source may read. NVRTC does not tell, so this reads the directives itself. It
// evaluates no condition, takes every definition of a macro, and follows a name into every folder that has
// it: it finds too many files rather than too few. Where it cannot be sure even of that, it says so.
// It does not look into CUDA's own headers, which cuda_headers() stands for.
#pragma once

#include <map>
#include <string>

#include "compiler/source.hpp"

namespace tenure::detail {

struct Includes {
  std::string contents;    // A digest of the files' paths and bytes.
  std::string times;       // A digest of when each last changed.
  std::string unresolved;  // Something that may read a file which was not found, if there is any.
  // NVRTC cannot read a file that has a byte-order mark. These headers replace such files, and each key is
  // the name that includes one.
  std::map<std::string, std::string> substitutes;
  // The path of a file with such a mark that cannot be replaced, because another header has the same name.
  std::string without_substitute;
  std::string with_cr_line_ends;  // The path of a header for which has_cr_line_ends() is true.
};

// Returns false only for source that is sure to look for no header.
bool may_include(const Source& source);
// Call it without the GIL.
Includes find_includes(const Source& source);

}  // namespace tenure::detail
