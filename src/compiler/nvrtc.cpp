#include "compiler/nvrtc.hpp"

#include <nvrtc.h>

#include <stdexcept>

#include "base/text.hpp"
#include "code/image.hpp"
#include "compiler/cache_files.hpp"
#include "compiler/caching.hpp"
#include "compiler/cuda_headers.hpp"
#include "compiler/debug_source.hpp"
#include "compiler/includes.hpp"
#include "compiler/options.hpp"
#include "compiler/toolkit.hpp"
#include "tenure/error.hpp"

namespace tenure::detail {
namespace {

constinit ToolkitLibrary g_nvrtc({.name = "nvrtc",
                                  .distribution = "nvidia-cuda-nvrtc",
                                  .cuda12_distribution = "nvidia-cuda-nvrtc-cu12",
                                  .cuda12_folder = "cuda_nvrtc/lib"});

void check(nvrtcResult code, const char* call, const std::string& log = {}) {
  if (code == NVRTC_SUCCESS) return;
  throw NvrtcError(code, call,
                   cat(call, " failed with ", TENURE_SYMBOL(g_nvrtc, nvrtcGetErrorString)(code),
                       log.empty() ? "" : ", compilation log:\n\n", log));
}

#define NVRTC(name, ...) check(TENURE_SYMBOL(g_nvrtc, name)(__VA_ARGS__), #name)
#define NVRTC_FETCH(what)                                                        \
  fetch([&](std::size_t* size) { NVRTC(nvrtcGet##what##Size, program_, size); }, \
        [&](char* bytes) { NVRTC(nvrtcGet##what, program_, bytes); })

// NVRTC asks the loader for its built-ins by name, which fails where the loader does not search its folder.
void load_builtins() {
  const CompilerInfo info = nvrtc_info();
  SharedLibrary::load(cat(folder_of(info.path), "/libnvrtc-builtins.so.", info.major, ".", info.minor));
}

[[noreturn]] void throw_cr_line_ends(const std::string& name) {
  throw NvrtcError(NVRTC_ERROR_COMPILATION, "nvrtcCompileProgram", cat("'", name, "' ", kCrLineEnds));
}

// Returns what the log of a failed compilation leaves unsaid, if anything.
std::string advice_for(std::string_view log, const Includes& includes) {
  if (!includes.without_substitute.empty()) {
    return cat("\nSave '", includes.without_substitute, "' as UTF-8 without a byte-order mark: Tenure ",
               "can remove one only where no other header is included by the same name.");
  }
  if (log.find("/cub/device/") != std::string_view::npos && log.find("__host__") != std::string_view::npos) {
    return "\nNVRTC cannot compile <cub/cub.cuh> or CUB's device-wide algorithms, which are host code. "
           "Include only the parts that kernels use, such as <cub/block/block_reduce.cuh>.";
  }
  constexpr std::string_view kMissing = "open source file \"";
  if (log.find(kMissing) == std::string_view::npos) return {};
  log.remove_prefix(log.find(kMissing) + kMissing.size());
  const std::string_view missing = log.substr(0, log.find('"'));
  const auto& names = cuda_headers().names;
  const std::string standard = missing.ends_with(".h")
                                   ? cat("cuda/std/c", missing.substr(0, missing.size() - 2))
                                   : cat("cuda/std/", missing);
  if (names.contains(standard))
    return cat("\nNVRTC has no standard library of the host's. Include <", standard, "> in its place.");
  if (names.contains("cub/") && names.contains("crt/") && names.contains("cuda_runtime.h")) return {};
  const CompilerInfo info = nvrtc_info();
  return cat("\nIf that is a header of CUDA, CUB or Thrust, install those with `pip install 'cuda-toolkit[",
             info.major < 13 ? "cccl,cudart,nvcc" : "cccl,crt,cudart", "]==", info.major, ".", info.minor,
             ".*'`, or set CUDA_HOME to a CUDA toolkit.");
}

using Headers = std::map<std::string, std::string>;

class NvrtcCompiler final : public Compiler {
 public:
  explicit NvrtcCompiler(const Source& source, Headers headers = {})
      : source_(source), headers_(std::move(headers)) {
    load_builtins();
    std::vector<const char*> names;
    std::vector<const char*> texts;
    for (const auto& [name, text] : headers_) {
      names.push_back(name.c_str());
      texts.push_back(text.c_str());
    }
    const std::string& name = debug_file_.empty() ? source.options.name : debug_file_;
    NVRTC(nvrtcCreateProgram, &program_, source.text.c_str(), name.c_str(), static_cast<int>(names.size()),
          texts.data(), names.data());
  }
  ~NvrtcCompiler() override { destroy_.call_unless_exiting(&program_); }

  CompilerBackend backend() const override { return CompilerBackend::nvrtc; }
  void* handle() override { return program_; }

  // A header with a byte-order mark always makes NVRTC fail, so it is replaced only after a failure.
  Compiled compile(CodeType target, const std::vector<std::string>& names) override {
    if (has_cr_line_ends(source_.text)) throw_cr_line_ends(source_.options.name);
    Includes includes = find_includes(source_);
    if (!includes.with_cr_line_ends.empty()) throw_cr_line_ends(includes.with_cr_line_ends);
    try {
      return compile_with_heap(target, names);
    } catch (const NvrtcError& error) {
      if (error.code() != NVRTC_ERROR_COMPILATION) throw;
      try {
        if (includes.substitutes.empty()) throw;
        return NvrtcCompiler(source_, std::move(includes.substitutes)).compile_with_heap(target, names);
      } catch (const NvrtcError& last) {
        throw NvrtcError(last.code(), last.call(), last.what() + advice_for(last.what(), includes));
      }
    }
  }

 private:
  // Tries again if a precompiled header needs more room.
  Compiled compile_with_heap(CodeType target, const std::vector<std::string>& names) {
    Compiled result = compile_once(target, names);
    if (!result.pch_status || pch_code() != NVRTC_ERROR_PCH_CREATE_HEAP_EXHAUSTED) return result;
    std::size_t needed = 0;
    NVRTC(nvrtcGetPCHHeapSizeRequired, program_, &needed);
    NVRTC(nvrtcSetPCHHeapSize, needed);
    return NvrtcCompiler(source_, headers_).compile_once(target, names);
  }

  // NVRTC searches the folders in the order of their flags, so the user's come before CUDA's.
  Flags flags_for(CodeType target) const {
    Flags flags = source_.options.flags(CompilerBackend::nvrtc, target);
    if (!may_include(source_)) return flags;
    // Source without a name finds the headers of the working folder, and must go on doing so under a file's
    // name.
    if (!debug_file_.empty() && !source_.options.no_source_include)
      flags.insert(flags.begin(), "--include-path=.");
    if (!source_.options.use_bundled_headers) add_flags(flags, "--include-path=", cuda_headers().folders);
    return flags;
  }

  Compiled compile_once(CodeType target, const std::vector<std::string>& names) {
    for (const std::string& name : names) NVRTC(nvrtcAddNameExpression, program_, name.c_str());
    const Flags flags = flags_for(target);
    const nvrtcResult code = TENURE_SYMBOL(g_nvrtc, nvrtcCompileProgram)(
        program_, static_cast<int>(flags.size()), c_strings(flags).data());
    Compiled result{.log = as_text(NVRTC_FETCH(ProgramLog))};
    check(code, "nvrtcCompileProgram", result.log);

    if (target == CodeType::ltoir) {
      result.code = NVRTC_FETCH(LTOIR);
    } else if (target == CodeType::ptx) {
      result.code = as_text(NVRTC_FETCH(PTX));
    } else {
      result.code = NVRTC_FETCH(CUBIN);
      result.ptx = as_text(NVRTC_FETCH(PTX));
    }
    if (result.code.empty() && !source_.options.fdevice_syntax_only) throw_no_code(target);
    for (const std::string& name : names) {
      const char* symbol = nullptr;
      NVRTC(nvrtcGetLoweredName, program_, name.c_str(), &symbol);
      result.symbols[name] = symbol;
    }
    result.pch_status = pch_status();
    return result;
  }

  [[noreturn]] void throw_no_code(CodeType target) const {
    const ProgramOptions& options = source_.options;
    throw std::invalid_argument(cat("NVRTC made no ", name_of(target), " of '", options.name, "': ",
                                    options.link_time_optimization
                                        ? "with link_time_optimization, compile to ltoir"
                                        : cat("that takes an arch such as sm_90, not ", options.arch)));
  }

  nvrtcResult pch_code() const { return TENURE_SYMBOL(g_nvrtc, nvrtcGetPCHCreateStatus)(program_); }

  std::optional<PchStatus> pch_status() const {
    const bool wanted = source_.options.pch || !source_.options.create_pch.empty();
    if (!wanted || !g_nvrtc.has("nvrtcGetPCHCreateStatus")) return {};
    const nvrtcResult code = pch_code();
    if (code == NVRTC_SUCCESS) return PchStatus::created;
    return code == NVRTC_ERROR_NO_PCH_CREATE_ATTEMPTED ? PchStatus::not_attempted : PchStatus::failed;
  }

  const Source& source_;
  const Headers headers_;
  const std::string debug_file_ = debug_source_path(source_);
  const ToolkitFunction<decltype(nvrtcDestroyProgram)> destroy_ = TENURE_SYMBOL(g_nvrtc, nvrtcDestroyProgram);
  nvrtcProgram program_ = nullptr;
};

}  // namespace

std::unique_ptr<Compiler> make_nvrtc_compiler(const Source& source) {
  return std::make_unique<NvrtcCompiler>(source);
}

std::string nvrtc_build() { return g_nvrtc.build(); }

std::string bundled_headers_folder() {
  const CompilerInfo info = nvrtc_info();
  const std::string version = cat(info.major, ".", info.minor);
  if (std::pair(info.major, info.minor) < std::pair(13, 3))
    throw Error(cat("use_bundled_headers needs NVRTC 13.3 or later, and ", info.path, " is ", version));
  return cat(user_cache_folder(), "/nvrtc-headers-", version);
}

std::string unpack_bundled_headers() {
  // Headers before 13.3 do not declare it.
  using Install = nvrtcResult(const char* folder, unsigned flags, const char** log);
  constexpr const char* kInstall = "nvrtcInstallBundledHeaders";
  if (!g_nvrtc.has(kInstall)) return {};
  try {
    std::string folder = bundled_headers_folder();
    load_builtins();
    if (make_private_folders(user_cache_folder())) return {};
    check(ToolkitFunction<Install>(g_nvrtc, kInstall)(folder.c_str(), 0, nullptr), kInstall);
    return folder;
  } catch (const Error&) {
    return {};
  }
}

}  // namespace tenure::detail

tenure::CompilerInfo tenure::nvrtc_info() {
  using namespace detail;
  CompilerInfo info{.path = g_nvrtc.path()};
  NVRTC(nvrtcVersion, &info.major, &info.minor);
  return info;
}
