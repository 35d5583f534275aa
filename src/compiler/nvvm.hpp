#pragma once

#include "compiler/compiler.hpp"

namespace tenure::detail {

std::unique_ptr<Compiler> make_nvvm_compiler(const Source& source);
std::string nvvm_build();
// Returns the bitcode of NVIDIA's math library.
std::string read_libdevice();

}  // namespace tenure::detail
