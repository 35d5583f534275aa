// The compiler merges neighbouring loads, and rounds the merged load up to a power of two: three floats are
// read by one ld.v4. The bytes that it adds may lie outside the array, and no instruction uses them.
#pragma once

#include "ptx/program.hpp"

namespace sim::ptx {

// Makes each such load read only the bytes that are used. `opcodes` has the text of each instruction's
// opcode, and is empty for an instruction that the decoder added.
void narrow_widened_loads(Function& function, std::span<const std::string_view> opcodes,
                          std::span<const Word> constants);

}  // namespace sim::ptx
