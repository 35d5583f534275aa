#pragma once

#include "compiler/compiler.hpp"

namespace tenure::detail {

std::unique_ptr<Compiler> make_nvrtc_compiler(const Source& source);
std::string nvrtc_build();
// Returns the folder into which NVRTC unpacks its headers. Throws if NVRTC is too old to have any.
std::string bundled_headers_folder();
// Has NVRTC unpack them, unless that is done, and returns that folder. The result is empty if it cannot.
std::string unpack_bundled_headers();

}  // namespace tenure::detail
