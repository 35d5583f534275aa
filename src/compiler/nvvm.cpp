#include "compiler/nvvm.hpp"

#include <nvvm.h>

#include "base/file.hpp"
#include "base/text.hpp"
#include "code/image.hpp"
#include "compiler/options.hpp"
#include "compiler/toolkit.hpp"
#include "platform/file_system.hpp"

namespace tenure::detail {
namespace {

constinit ToolkitLibrary g_nvvm({.name = "nvvm",
                                 .distribution = "nvidia-nvvm",
                                 .cuda12_distribution = "nvidia-cuda-nvcc-cu12",
                                 .cuda12_folder = "cuda_nvcc/nvvm/lib64",
                                 .abi = 4});

void check(nvvmResult code, const char* call, const std::string& log = {}) {
  if (code == NVVM_SUCCESS) return;
  throw NvvmError(code, call,
                  cat(call, " failed with ", TENURE_SYMBOL(g_nvvm, nvvmGetErrorString)(code),
                      log.empty() ? "" : ", compilation log:\n\n", log));
}

#define NVVM(name, ...) check(TENURE_SYMBOL(g_nvvm, name)(__VA_ARGS__), #name)
#define NVVM_FETCH(what)                                                             \
  fetch([&](std::size_t* size) { NVVM(nvvmGet##what##Size, program_.get(), size); }, \
        [&](char* bytes) { NVVM(nvvmGet##what, program_.get(), bytes); })

class NvvmCompiler final : public Compiler {
 public:
  explicit NvvmCompiler(const Source& source) : source_(source) {
    const auto destroy = TENURE_SYMBOL(g_nvvm, nvvmDestroyProgram);
    nvvmProgram program = nullptr;
    NVVM(nvvmCreateProgram, &program);
    program_.reset(program, [destroy](nvvmProgram dead) { destroy.call_unless_exiting(&dead); });
    add(source.options.name, source.text);
    for (const auto& [name, module] : source.options.extra_sources) add(name, module);
  }

  CompilerBackend backend() const override { return CompilerBackend::nvvm; }
  void* handle() override { return program_.get(); }

  Compiled compile(CodeType target, const std::vector<std::string>& /*names*/) override {
    const Flags flags = source_.options.flags(CompilerBackend::nvvm, target);
    // nvvmCompileProgram trusts its input, so the input is verified first.
    run(TENURE_SYMBOL(g_nvvm, nvvmVerifyProgram), "nvvmVerifyProgram", flags);
    if (source_.options.use_libdevice) {
      const std::string libdevice = read_libdevice();
      NVVM(nvvmLazyAddModuleToProgram, program_.get(), libdevice.data(), libdevice.size(), "libdevice");
    }
    Compiled result{.log = run(TENURE_SYMBOL(g_nvvm, nvvmCompileProgram), "nvvmCompileProgram", flags)};
    result.code = NVVM_FETCH(CompiledResult);
    if (target == CodeType::ptx) result.code = as_text(std::move(result.code));
    return result;
  }

 private:
  void add(const std::string& name, const std::string& module) {
    NVVM(nvvmAddModuleToProgram, program_.get(), module.data(), module.size(), name.c_str());
  }

  // Runs one step of the compilation, and returns its log.
  std::string run(ToolkitFunction<decltype(nvvmCompileProgram)> step, const char* call, const Flags& flags) {
    const nvvmResult code = step(program_.get(), static_cast<int>(flags.size()), c_strings(flags).data());
    std::string log = as_text(NVVM_FETCH(ProgramLog));
    check(code, call, log);
    return log;
  }

  const Source& source_;
  std::shared_ptr<std::remove_pointer_t<nvvmProgram>> program_;
};

std::string find_libdevice() {
  constexpr const char* kFile = "/libdevice/libdevice.10.bc";
  // The copy that came with the compiler is tried first.
  const std::string root_folder = folder_of(g_nvvm.path()) + "/..";
  std::vector<std::string> paths{cat(root_folder, kFile), cat(root_folder, "/nvvm", kFile)};
  for (const std::string& root : toolkit_roots()) paths.push_back(cat(root, "/nvvm", kFile));
  std::string tried;
  for (const std::string& path : paths) {
    if (is_readable(path)) return path;
    tried += "\n  " + path;
  }
  const ToolkitFinder* finder = g_toolkit_finder.load();
  if (std::string path = finder != nullptr ? finder->libdevice() : ""; !path.empty()) return path;
  throw Error(
      cat("libdevice was not found. Install it with `pip install nvidia-nvvm`, or set CUDA_HOME to a ",
          "CUDA toolkit. Looked for it as:", tried));
}

}  // namespace

std::unique_ptr<Compiler> make_nvvm_compiler(const Source& source) {
  return std::make_unique<NvvmCompiler>(source);
}

std::string nvvm_build() { return g_nvvm.build(); }
std::string read_libdevice() { return read_file(find_libdevice()); }

}  // namespace tenure::detail

tenure::CompilerInfo tenure::nvvm_info() {
  using namespace detail;
  CompilerInfo info{.path = g_nvvm.path()};
  NVVM(nvvmVersion, &info.major, &info.minor);
  return info;
}
