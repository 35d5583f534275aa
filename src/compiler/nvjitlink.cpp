#include "compiler/nvjitlink.hpp"

#include <array>
#include <future>
#include <thread>
#include <utility>

#include "base/text.hpp"
#include "code/image.hpp"
#include "code/library.hpp"
#include "compiler/options.hpp"
#include "compiler/toolkit.hpp"
#include "driver/library.hpp"

namespace tenure::detail {
namespace {

constinit ToolkitLibrary g_nvjitlink({.name = "nvJitLink",
                                      .distribution = "nvidia-nvjitlink",
                                      .cuda12_distribution = "nvidia-nvjitlink-cu12",
                                      .cuda12_folder = "nvjitlink/lib"});

#define NVJITLINK(name) TENURE_SYMBOL(g_nvjitlink, nvJitLink##name)
// The result is empty if nvJitLink has no such output.
#define NVJITLINK_FETCH(what)                                                       \
  fetch([&](std::size_t* size) { NVJITLINK(Get##what##Size)(handle.get(), size); }, \
        [&](char* bytes) { NVJITLINK(Get##what)(handle.get(), bytes); })

// nvJitLink has no function that names its results.
std::string result_name(nvJitLinkResult code) {
  constexpr auto kNames = std::to_array<const char*>(
      {"UNRECOGNIZED_OPTION", "MISSING_ARCH", "INVALID_INPUT", "PTX_COMPILE", "NVVM_COMPILE", "INTERNAL",
       "THREADPOOL", "UNRECOGNIZED_INPUT", "FINALIZE", "NULL_INPUT", "INCOMPATIBLE_OPTIONS",
       "INCORRECT_INPUT_TYPE", "ARCH_MISMATCH", "OUTDATED_LIBRARY", "MISSING_FATBIN", "UNRECOGNIZED_ARCH",
       "UNSUPPORTED_ARCH", "LTO_NOT_ENABLED"});
  const auto index = static_cast<std::size_t>(code) - 1;
  return index < kNames.size() ? cat("NVJITLINK_ERROR_", kNames.at(index)) : cat("error ", index + 1);
}

nvJitLinkInputType input_type(CodeType type) {
  constexpr std::array kTypes{NVJITLINK_INPUT_PTX,    NVJITLINK_INPUT_CUBIN,  NVJITLINK_INPUT_LTOIR,
                              NVJITLINK_INPUT_FATBIN, NVJITLINK_INPUT_OBJECT, NVJITLINK_INPUT_LIBRARY};
  return kTypes.at(static_cast<std::size_t>(type));
}

// nvJitLink takes "true" and "false", but its optimizer takes only 1 and 0.
Flags with_numeric_booleans(Flags flags) {
  for (std::string& flag : flags) {
    const std::string name = flag.substr(0, flag.find('=') + 1);
    if (name == "-ftz=" || name == "-fma=" || name.starts_with("-prec-"))
      flag = cat(name, flag.ends_with("true") ? 1 : 0);
  }
  return flags;
}

// When nvJitLink 13.0 refuses the contents of a cubin, the calling thread keeps a lock which every link
// needs.
std::atomic<std::thread::id> g_lock_holder;

class LinkJob {
 public:
  LinkJob(std::span<const LinkInput> inputs, const LinkerOptions& options, const Flags& more = {}) {
    if (const auto holder = g_lock_holder.load();
        holder != std::thread::id() && holder != std::this_thread::get_id())
      throw Error("since nvJitLink 13.0 refused a cubin, it can link only on the thread where that happened");
    create(options, more);
    for (const LinkInput& input : inputs) add(input, options);
  }

  std::string complete(bool to_ptx) const {
    check(NVJITLINK(Complete)(handle.get()), "nvJitLinkComplete");
    // nvJitLink reports success after some errors, such as a symbol that both LTO IR and a cubin define.
    if (const std::string log = error_log();
        log.starts_with("error ") || log.find("\nerror ") != std::string::npos)
      check(NVJITLINK_ERROR_INVALID_INPUT, "nvJitLinkComplete");
    std::string code = to_ptx ? as_text(NVJITLINK_FETCH(LinkedPtx)) : NVJITLINK_FETCH(LinkedCubin);
    if (code.empty()) check(NVJITLINK_ERROR_INTERNAL, "nvJitLinkComplete", "it made no code");
    return code;
  }

  // Headers before CUDA 13.3 do not declare these two functions.
  std::string linked_ltoir() const {
    const ToolkitFunction<nvJitLinkResult(nvJitLinkHandle, std::size_t*)> get_size(
        g_nvjitlink, "nvJitLinkGetLinkedLTOIRSize");
    const ToolkitFunction<nvJitLinkResult(nvJitLinkHandle, void*)> get(g_nvjitlink,
                                                                       "nvJitLinkGetLinkedLTOIR");
    return fetch(
        [&](std::size_t* size) { check(get_size(handle.get(), size), "nvJitLinkGetLinkedLTOIRSize"); },
        [&](char* bytes) { check(get(handle.get(), bytes), "nvJitLinkGetLinkedLTOIR"); });
  }

  std::string error_log() const { return as_text(NVJITLINK_FETCH(ErrorLog)); }
  std::string info_log() const { return as_text(NVJITLINK_FETCH(InfoLog)); }

  std::shared_ptr<nvJitLink> handle;

 private:
  void create(const LinkerOptions& options, const Flags& more) {
    Flags flags = with_numeric_booleans(options.flags());
    flags.insert(flags.end(), more.begin(), more.end());
    std::string advice = "the options are";
    for (const std::string& flag : flags) advice += " " + flag;
    // Given a number below 10, nvJitLink 13.0 crashes.
    if (arch_number(options.arch) < 10) check(NVJITLINK_ERROR_UNRECOGNIZED_ARCH, "nvJitLinkCreate", advice);
    const auto destroy = NVJITLINK(Destroy);
    nvJitLinkHandle made = nullptr;
    const nvJitLinkResult code = NVJITLINK(Create)(&made, flags.size(), c_strings(flags).data());
    // A failed call may return a handle too, which holds the error log.
    if (made != nullptr)
      handle.reset(made, [destroy](nvJitLinkHandle dead) { destroy.call_unless_exiting(&dead); });
    check(code, "nvJitLinkCreate", advice);
  }

  void add(const LinkInput& input, const LinkerOptions& options) const {
    constexpr const char* kCall = "nvJitLinkAddData";
    const std::string what = cat("the ", name_of(input.type), " '", input.name, "'");
    const int arch =
        input.type == CodeType::ptx ? header_of_ptx(input.image).arch : arch_of_cubin(input.image);
    const int wanted = arch_number(options.arch);
    if (arch > wanted || (arch != 0 && input.type == CodeType::cubin && arch / 10 != wanted / 10)) {
      check(NVJITLINK_ERROR_ARCH_MISMATCH, kCall,
            cat(what, " is for the architecture sm_", arch, ", and the link is for ", options.arch));
    }
    const nvJitLinkResult code = NVJITLINK(AddData)(handle.get(), input_type(input.type), input.image.data(),
                                                    input.image.size(), input.name.c_str());
    if (code == NVJITLINK_ERROR_INVALID_INPUT &&
        error_log().find("ERROR 4: bad input") != std::string::npos) {
      const CompilerInfo info = nvjitlink_info();
      if (info.major == 13 && info.minor == 0) g_lock_holder = std::this_thread::get_id();
    }
    const bool lacks_lto = input.type == CodeType::ltoir && !options.link_time_optimization;
    check(code, kCall, what + (lacks_lto ? " needs the option link_time_optimization" : " cannot be linked"));
  }

  void check(nvJitLinkResult code, const char* call, const std::string& advice = {}) const {
    if (code == NVJITLINK_SUCCESS) return;
    const std::string log = handle ? error_log() : "";
    throw LinkError(code, call,
                    cat(call, " failed with ", result_name(code), advice.empty() ? "" : ": ", advice,
                        log.empty() ? "" : "\n\n", log));
  }
};

class PtxCompiler final : public Compiler {
 public:
  explicit PtxCompiler(const Source& source)
      : input_{CodeType::ptx, source.options.name, source.text, source.text},
        options_(linker_options_of(source.options)) {
    if (has_cr_line_ends(source.text)) {
      throw LinkError(NVJITLINK_ERROR_INVALID_INPUT, "nvJitLinkAddData",
                      cat("the ptx '", input_.name, "' ", kCrLineEnds));
    }
    // Text that is not PTX is refused now. Real PTX is assembled later, since a cache may save the work.
    if (header_of_ptx(source.text).version == 0) run_link({&input_, 1}, options_);
  }

  CompilerBackend backend() const override { return CompilerBackend::nvjitlink; }
  void* handle() override { return user_handle_.handle({&input_, 1}, options_); }

  Compiled compile(CodeType target, const std::vector<std::string>& /*names*/) override {
    if (target == CodeType::ptx) return {.code = input_.ptx};
    LinkOutcome outcome = run_link({&input_, 1}, options_);
    if (outcome.failure) std::rethrow_exception(outcome.failure);
    return {.code = std::move(outcome.code), .ptx = input_.ptx, .log = outcome.error_log + outcome.info_log};
  }

 private:
  const LinkInput input_;
  const LinkerOptions options_;
  UserLinkHandle user_handle_;
};

LinkOutcome link_on_this_thread(std::span<const LinkInput> inputs, const LinkerOptions& options) {
  const LinkJob job(inputs, options);
  LinkOutcome outcome;
  try {
    outcome.code = job.complete(options.ptx);
  } catch (const LinkError&) {
    outcome.failure = std::current_exception();
  }
  outcome.error_log = job.error_log();
  outcome.info_log = job.info_log();
  return outcome;
}

// After a link with LTO, nvJitLink crashes when it next has a message to print on that thread. So such a link
// gets a thread of its own, unless this one is the only thread that can link.
template <class Link>
auto on_fitting_thread(const LinkerOptions& options, Link link) {
  if (!options.link_time_optimization || g_lock_holder.load() != std::thread::id()) return link();
  g_nvjitlink.path();  // Loading may run user code, which belongs on the caller's thread.
  return std::async(std::launch::async, link).get();
}

}  // namespace

LinkOutcome run_link(std::span<const LinkInput> inputs, const LinkerOptions& options) {
  return on_fitting_thread(options, [&] { return link_on_this_thread(inputs, options); });
}

std::string link_to_ltoir(std::span<const LinkInput> inputs, const LinkerOptions& options) {
  return on_fitting_thread(options, [&] {
    const LinkJob job(inputs, options);
    job.complete(options.ptx);
    return job.linked_ltoir();
  });
}

void require_nvjitlink(int major, int minor, const char* feature) {
  const CompilerInfo info = nvjitlink_info();
  if (std::pair(info.major, info.minor) >= std::pair(major, minor)) return;
  throw Error(cat(feature, " needs nvJitLink ", major, ".", minor, " or later, and ", info.path, " is ",
                  info.major, ".", info.minor, ". Install a newer nvidia-nvjitlink"));
}

std::string relocatable_cubin(const LinkInput& input, const LinkerOptions& options) {
  if (input.type == CodeType::cubin && is_linked_cubin(input.image)) return {};
  try {
    return LinkJob({&input, 1}, {.arch = options.arch}, {"-r", "-Xptxas=-O0"}).complete(false);
  } catch (const LinkError&) {
    return {};
  }
}

std::string assemble_for_driver(const std::string& name, const std::string& ptx, const std::string& arch) {
  const CompilerInfo info = nvjitlink_info();
  if (info.major > DriverLibrary::get().version() / 1000)
    throw Error(cat("this driver cannot load what nvJitLink ", info.major, ".", info.minor, " assembles"));
  const PtxHeader header = header_of_ptx(ptx);
  if (header.version > latest_ptx_version(info.major, info.minor))
    throw Error(
        cat("nvJitLink ", info.major, ".", info.minor, " is too old. Install a newer nvidia-nvjitlink"));
  const LinkInput input{CodeType::ptx, name, ptx, ptx};
  LinkOutcome outcome = run_link({&input, 1}, {.arch = arch, .debug = header.has_debug_info});
  if (outcome.failure) std::rethrow_exception(outcome.failure);
  return std::move(outcome.code);
}

// A temporary thread makes the handle, so that no living thread keeps pointers to it. See run_link().
void* UserLinkHandle::handle(std::span<const LinkInput> inputs, const LinkerOptions& options) {
  g_nvjitlink.path();  // Loading may run user code, so it happens before the lock is taken.
  const std::lock_guard lock(mutex_);
  if (!handle_)
    handle_ = std::async(std::launch::async, [&] { return LinkJob(inputs, options).handle; }).get();
  return handle_.get();
}

std::unique_ptr<Compiler> make_ptx_compiler(const Source& source) {
  return std::make_unique<PtxCompiler>(source);
}

LinkerOptions linker_options_of(const ProgramOptions& options) {
  return {.name = options.name,
          .arch = options.arch,
          .max_register_count = options.max_register_count,
          .time = !options.time.empty(),
          .debug = options.debug,
          .lineinfo = options.lineinfo,
          .ftz = options.ftz,
          .prec_div = options.prec_div,
          .prec_sqrt = options.prec_sqrt,
          .fma = options.fma,
          .ptxas_options = options.ptxas_options,
          .split_compile = options.split_compile,
          .no_cache = options.no_cache};
}

std::string nvjitlink_build() { return g_nvjitlink.build(); }

}  // namespace tenure::detail

tenure::CompilerInfo tenure::nvjitlink_info() {
  using namespace detail;
  unsigned major = 0;
  unsigned minor = 0;
  NVJITLINK(Version)(&major, &minor);
  return {g_nvjitlink.path(), static_cast<int>(major), static_cast<int>(minor)};
}
