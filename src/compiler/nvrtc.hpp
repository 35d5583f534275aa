#pragma once

#include "compiler/compiler.hpp"

namespace tenure::detail {

std::unique_ptr<Compiler> make_nvrtc_compiler(const Source& source);
std::string nvrtc_build();
// Returns the folder into which NVRTC unpacks its headers. Throws if NVRTC is too old to have any.
std::string bundled_headers_folder();

}  // namespace tenure::detail
