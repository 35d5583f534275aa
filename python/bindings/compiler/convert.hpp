// Conversions of the Python values that the compiler's classes take and return.
#pragma once

#include <string>
#include <vector>

#include "bindings/base/bytes.hpp"
#include "bindings/base/convert.hpp"
#include "tenure/linker.hpp"
#include "tenure/program.hpp"

namespace tenure::python {

inline constexpr auto kStrName = nb::detail::const_name("str");
inline constexpr auto kBytesName = nb::detail::const_name("str | bytes | bytearray");
inline constexpr auto kNamesName = nb::detail::const_name("collections.abc.Iterable[str | bytes]");
inline constexpr auto kProgramOptionsName =
    nb::detail::const_name("tenure.ProgramOptions | dict[str, typing.Any]");
inline constexpr auto kLinkerOptionsName = nb::detail::const_name("tenure.LinkerOptions");
using StrLike = Raw<kStrName>;
using BytesLike = Raw<kBytesName>;
using NamesLike = Raw<kNamesName>;
using ProgramOptionsLike = Raw<kProgramOptionsName>;
using LinkerOptionsLike = Raw<kLinkerOptionsName>;

std::vector<std::string> to_names(NamesLike value);
CodeType to_code_type(StrLike value);
SourceType to_source_type(StrLike value);
std::string to_source(BytesLike code, SourceType type);
nb::object from_backend(CompilerBackend backend);

ProgramOptions to_program_options(ProgramOptionsLike value);
LinkerOptions to_linker_options(LinkerOptionsLike value);
nb::list from_flags(const std::vector<std::string>& flags);

}  // namespace tenure::python
