#include "tenure/program_options.hpp"

#include <cuda.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "base/text.hpp"
#include "compiler/nvrtc.hpp"
#include "compiler/options.hpp"
#include "tenure/error.hpp"

namespace tenure {

using namespace detail;

std::span<const Field<ProgramOptions>> detail::program_fields() {
#define FIELD(name, flag) \
  Field<ProgramOptions> { #name, &ProgramOptions::name, flag }
  static constexpr std::array kFields{
      FIELD(name, nullptr),
      FIELD(arch, nullptr),
      FIELD(relocatable_device_code, "--relocatable-device-code="),
      FIELD(extensible_whole_program, "--extensible-whole-program"),
      FIELD(debug, "--device-debug"),
      FIELD(lineinfo, "--generate-line-info"),
      FIELD(device_code_optimize, nullptr),
      FIELD(ptxas_options, "--ptxas-options="),
      FIELD(max_register_count, "--maxrregcount="),
      FIELD(ftz, "--ftz="),
      FIELD(prec_sqrt, "--prec-sqrt="),
      FIELD(prec_div, "--prec-div="),
      FIELD(fma, "--fmad="),
      FIELD(use_fast_math, "--use_fast_math"),
      FIELD(extra_device_vectorization, "--extra-device-vectorization"),
      FIELD(link_time_optimization, "--dlink-time-opt"),
      FIELD(gen_opt_lto, "--gen-opt-lto"),
      FIELD(define_macro, "--define-macro="),
      FIELD(undefine_macro, "--undefine-macro="),
      FIELD(include_path, "--include-path="),
      FIELD(use_bundled_headers, nullptr),
      FIELD(pre_include, "--pre-include="),
      FIELD(no_source_include, "--no-source-include"),
      FIELD(std, "--std="),
      FIELD(builtin_move_forward, "--builtin-move-forward="),
      FIELD(builtin_initializer_list, "--builtin-initializer-list="),
      FIELD(disable_warnings, "--disable-warnings"),
      FIELD(restrict, "--restrict"),
      FIELD(device_as_default_execution_space, "--device-as-default-execution-space"),
      FIELD(device_int128, "--device-int128"),
      FIELD(optimization_info, "--optimization-info="),
      FIELD(no_display_error_number, "--no-display-error-number"),
      FIELD(diag_error, "--diag-error="),
      FIELD(diag_suppress, "--diag-suppress="),
      FIELD(diag_warn, "--diag-warn="),
      FIELD(brief_diagnostics, "--brief-diagnostics="),
      FIELD(time, "--time="),
      FIELD(split_compile, "--split-compile="),
      FIELD(fdevice_syntax_only, "--fdevice-syntax-only"),
      FIELD(minimal, "--minimal"),
      FIELD(no_cache, "--no-cache"),
      FIELD(fdevice_time_trace, "--fdevice-time-trace="),
      FIELD(device_float128, "--device-float128"),
      FIELD(frandom_seed, "--frandom-seed="),
      FIELD(ofast_compile, "--Ofast-compile="),
      FIELD(pch, "--pch"),
      FIELD(create_pch, "--create-pch="),
      FIELD(use_pch, "--use-pch="),
      FIELD(pch_dir, "--pch-dir="),
      FIELD(pch_verbose, "--pch-verbose="),
      FIELD(pch_messages, "--pch-messages="),
      FIELD(instantiate_templates_in_pch, "--instantiate-templates-in-pch="),
      FIELD(use_libdevice, nullptr),
      FIELD(numba_debug, "--numba-debug"),
  };
#undef FIELD
  return kFields;
}

namespace {

Flags nvrtc_flags(const ProgramOptions& options, std::optional<CodeType> target) {
  Flags flags;
  add_flags(flags, "-arch=", resolve_arch(options.arch));
  for (const auto& field : program_fields()) add_flags(flags, field, options);
  add_flags(flags, "--dopt=on", options.device_code_optimize == true);
  add_flags(flags, "--dlink-time-opt", target == CodeType::ltoir && !options.link_time_optimization);
  if (options.use_bundled_headers) add_flags(flags, "--use-bundled-headers=", bundled_headers_folder());
  return flags;
}

// Returns true for an option that NVVM takes in its own spelling, or that has no effect on NVVM's output.
bool is_accepted_by_nvvm(std::string_view name) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"debug", "ftz", "prec_sqrt", "prec_div", "fma", "numba_debug", "link_time_optimization", "no_cache",
       "fdevice_time_trace", "device_float128", "frandom_seed", "ofast_compile"});
  return std::ranges::find(kNames, name) != kNames.end() || name.find("pch") != std::string_view::npos;
}

Flags nvvm_flags(const ProgramOptions& options, std::optional<CodeType> target) {
  std::string refused;
  for (const auto& field : program_fields()) {
    Flags given;
    add_flags(given, field, options);
    if (!given.empty() && !is_accepted_by_nvvm(field.name))
      refused += cat(refused.empty() ? "" : ", ", field.name);
  }
  if (!refused.empty())
    throw CudaError(CUDA_ERROR_NOT_SUPPORTED, "nvvmCompileProgram",
                    "these options are not supported by NVVM: " + refused);

  Flags flags;
  const std::string arch = resolve_arch(options.arch);
  add_flags(flags, "-arch=", arch.starts_with("sm_") ? "compute_" + arch.substr(3) : arch);
  add_flags(flags, "-g", options.debug);
  add_flags(flags, "-numba-debug", options.numba_debug);
  if (options.device_code_optimize) flags.emplace_back(*options.device_code_optimize ? "-opt=3" : "-opt=0");
  add_flags(flags, "-ftz=", std::optional<int>(options.ftz));
  add_flags(flags, "-prec-sqrt=", std::optional<int>(options.prec_sqrt));
  add_flags(flags, "-prec-div=", std::optional<int>(options.prec_div));
  add_flags(flags, "-fma=", std::optional<int>(options.fma));
  add_flags(flags, "-gen-lto", target == CodeType::ltoir);
  return flags;
}

}  // namespace

std::vector<std::string> ProgramOptions::flags(CompilerBackend backend,
                                               std::optional<CodeType> target) const {
  if (backend == CompilerBackend::nvrtc) return nvrtc_flags(*this, target);
  if (backend == CompilerBackend::nvvm) return nvvm_flags(*this, target);
  throw std::invalid_argument("ProgramOptions are flags only for the backends 'nvrtc' and 'nvvm'");
}

}  // namespace tenure
