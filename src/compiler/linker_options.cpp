#include <array>

#include "compiler/options.hpp"

namespace tenure {

using namespace detail;

std::span<const Field<LinkerOptions>> detail::linker_fields() {
#define FIELD(name, flag) \
  Field<LinkerOptions> { #name, &LinkerOptions::name, flag }
  static constexpr std::array kFields{
      FIELD(name, nullptr),
      FIELD(arch, nullptr),
      FIELD(max_register_count, "-maxrregcount="),
      FIELD(time, "-time"),
      FIELD(verbose, "-verbose"),
      FIELD(link_time_optimization, "-lto"),
      FIELD(ptx, "-ptx"),
      FIELD(optimization_level, "-O"),
      FIELD(debug, "-g"),
      FIELD(lineinfo, "-lineinfo"),
      FIELD(ftz, "-ftz="),
      FIELD(prec_div, "-prec-div="),
      FIELD(prec_sqrt, "-prec-sqrt="),
      FIELD(fma, "-fma="),
      FIELD(kernels_used, "-kernels-used="),
      FIELD(variables_used, "-variables-used="),
      FIELD(optimize_unused_variables, "-optimize-unused-variables"),
      FIELD(ptxas_options, "-Xptxas="),
      FIELD(split_compile, "-split-compile="),
      FIELD(split_compile_extended, "-split-compile-extended="),
      FIELD(no_cache, "-no-cache"),
      FIELD(incremental, "-r"),
  };
#undef FIELD
  return kFields;
}

std::vector<std::string> LinkerOptions::flags() const {
  Flags flags;
  add_flags(flags, "-arch=", resolve_arch(arch));
  for (const auto& field : linker_fields()) add_flags(flags, field, *this);
  return flags;
}

}  // namespace tenure
