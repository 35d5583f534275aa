// A debugger shows a program's source from the file that its code names, and text in memory has none.
#pragma once

#include <string>

#include "compiler/source.hpp"

namespace tenure::detail {

// Returns the file that stands for C++ source which has `debug` set and no name of its own. The result is
// empty for any other source. The file is named for its contents, so code from a cache finds it too.
std::string debug_source_path(const Source& source);
// Writes that file, if there is one and the disk allows. Call it without the GIL.
void save_debug_source(const Source& source);

}  // namespace tenure::detail
