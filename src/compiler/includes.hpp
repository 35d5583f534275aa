// Which files a C++ source may read. NVRTC does not tell, so this reads the directives itself. It evaluates
// no condition, takes every definition of a macro, and follows a name into every folder that has it: it finds
// too many files rather than too few.
#pragma once

#include <map>
#include <string>

#include "compiler/source.hpp"

namespace tenure::detail {

struct Includes {
  std::string contents;  // A digest of the files' paths and bytes.
  std::string times;     // A digest of when each last changed.
  std::string unclear;   // The operand of a directive that could not be followed, if there is one.
  // NVRTC cannot read a file that has a byte-order mark. These are headers to give it in place of such files,
  // by the name that includes each, and one file for which there can be none, as its name is ambiguous.
  std::map<std::string, std::string> stand_ins;
  std::string without_stand_in;
};

Includes find_includes(const Source& source);

}  // namespace tenure::detail
