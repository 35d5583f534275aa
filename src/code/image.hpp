// What the bytes of source and of compiled code say of themselves.
//
// Note [PTX behind a binary]
// A cubin has the sizes of its kernels' parameters but not their kinds, and the simulator cannot run one. So
// its PTX follows it in the same bytes, a module after another if it was linked from several, and goes with
// them through files, pickles and caches. A reader of ELF or of fatbins stops where the binary's header says
// that it ends, and never sees it. Users store these bytes: the layout, which docs/compiling.md gives, must
// stay readable.
#pragma once

#include <string>
#include <string_view>

#include "tenure/object_code.hpp"

namespace tenure::detail {

// Such as "cubin".
const char* name_of(CodeType type);

// UTF-16 as UTF-8, and without a byte-order mark at the start or NULs at the end.
std::string as_text(std::string bytes);
// The same with a '?' for each byte beyond ASCII, which NVIDIA's assembler refuses even in a comment.
std::string as_ascii(std::string bytes);

// Whether most lines end with a CR alone, and there is a comment or a directive. NVIDIA's compilers take such
// a CR for a blank, so that the comment or the directive swallows the lines after it.
bool has_cr_line_ends(std::string_view text);
// What an error says of such text, after naming it.
inline constexpr std::string_view kCrLineEnds =
    "has lines that end with a carriage return (CR) alone, which NVIDIA's compilers take for a blank. Save "
    "it "
    "with LF or CRLF line ends";

// Whether it starts as an ELF file or a fatbin does.
bool is_binary(std::string_view code);
// Whether it starts as LLVM's bitcode does, bare or in LLVM's wrapper or in that of LTO IR.
bool is_bitcode(std::string_view code);
// Whether it is a cubin that is complete, and so no longer relocatable.
bool is_linked_cubin(std::string_view code);
// Such as "is truncated: ...". Empty for a binary that is whole, and for anything else that is not empty.
std::string truncation_of(std::string_view code);
// Such as 90. Zero for what is no cubin.
int arch_of_cubin(std::string_view code);
// The 90 of "sm_90a" or "compute_90". Zero without a number.
int arch_number(std::string_view arch);

std::string with_ptx(std::string_view binary, std::string_view ptx);
std::string_view without_ptx(std::string_view binary);
// Empty if it has none.
std::string_view ptx_of_binary(std::string_view binary);

// Each is zero where the text does not say.
struct PtxHeader {
  int version = 0;  // Such as 84 for PTX 8.4.
  int arch = 0;
  char arch_suffix = 0;  // The 'a' of sm_90a, or the 'f' of sm_100f.
  bool has_debug_info = false;
};
PtxHeader header_of_ptx(std::string_view ptx);
// Such as 84 for CUDA 12.4. Beyond CUDA 13 it is a guess.
int latest_ptx_version(int cuda_major, int cuda_minor);

}  // namespace tenure::detail
