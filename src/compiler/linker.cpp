#include "tenure/linker.hpp"

#include <algorithm>
#include <atomic>
#include <stdexcept>

#include "base/interpreter.hpp"
#include "base/text.hpp"
#include "base/warning.hpp"
#include "code/image.hpp"
#include "code/object_code.hpp"
#include "compiler/link_symbols.hpp"
#include "compiler/nvjitlink.hpp"
#include "compiler/options.hpp"

namespace tenure {

using namespace detail;

namespace {

LinkInput to_input(const ObjectCodeImpl& code, std::size_t index) {
  const std::string& name = code.options().path.empty() ? code.options().name : code.options().path;
  LinkInput input{code.type, name.empty() ? cat("input ", index) : name, code.image(), code.ptx()};
  if (code.type == CodeType::cubin && is_linked_cubin(input.image)) {
    warn(cat("the linker leaves out ", code.describe(), ": it was compiled without relocatable_device_code"));
    input.ptx.clear();
  }
  return input;
}

// nvJitLink makes PTX or a cubin, never both, and PTX only of inputs that all have LTO IR in them.
std::string optimized_ptx(std::vector<LinkInput> inputs, LinkerOptions options) {
  options.ptx = true;
  options.incremental = false;
  std::erase_if(inputs, [](const LinkInput& input) {
    return input.type == CodeType::ptx || input.type == CodeType::cubin;
  });
  while (!inputs.empty()) {
    try {
      LinkOutcome outcome = run_link(inputs, options);
      if (outcome.failure) std::rethrow_exception(outcome.failure);
      return std::move(outcome.code);
    } catch (const LinkError&) {
      if (std::erase_if(inputs, [](const LinkInput& input) { return input.type != CodeType::ltoir; }) == 0)
        break;
    }
  }
  return {};
}

// Joins the PTX of every input for which it is known. See Note [PTX behind a binary] in code/image.hpp.
std::string ptx_of(const std::vector<LinkInput>& inputs, const LinkerOptions& options) {
  std::string ptx = options.link_time_optimization ? optimized_ptx(inputs, options) : "";
  for (const LinkInput& input : inputs) {
    if (!input.ptx.empty()) ptx += cat(ptx.empty() ? "" : "\n", input.ptx);
  }
  return ptx;
}

// The options leave one possible result, so the constructor links: nvJitLink does much of the work as it
// takes the inputs, and a link cannot stay open between calls.
class LinkerImpl final : public Resource {
 public:
  LinkerImpl(std::vector<LinkInput> inputs, ObjectCode::SymbolMapping symbols, LinkerOptions options)
      : Resource(nullptr, Release::plain), inputs_(std::move(inputs)), options_(std::move(options)) {
    const GilRelease gil_release;
    require_consistent_symbols(inputs_, options_);
    outcome_ = run_link(inputs_, options_);
    extras_ = {options_.name, std::move(symbols),
               outcome_.failure || options_.ptx ? "" : ptx_of(inputs_, options_)};
  }

  const char* kind() const noexcept override { return "Linker"; }
  std::string name() const override { return options_.name; }

  void* handle() {
    const GilRelease gil_release;
    return user_handle_.handle(inputs_, options_);
  }

  ObjectCode link(CodeType target) {
    has_linked_ = true;
    if (target == CodeType::ltoir) return {target, ltoir(), {extras_.name, extras_.symbol_mapping}};
    if ((target == CodeType::ptx) != options_.ptx) {
      throw LinkError(NVJITLINK_ERROR_INCOMPATIBLE_OPTIONS, "nvJitLinkComplete",
                      options_.ptx
                          ? "with the option ptx, link to ptx"
                          : "linking to ptx takes LTO IR, and the options link_time_optimization and ptx");
    }
    if (outcome_.failure) std::rethrow_exception(outcome_.failure);
    return {target, outcome_.code, extras_};
  }

  const LinkOutcome& logs() {
    if (!has_linked_) acquire_record(*this);
    return outcome_;
  }

 private:
  // Few links want this, so it is a link of its own.
  std::string ltoir() const {
    if (!options_.link_time_optimization)
      throw std::invalid_argument("linking to ltoir needs the option link_time_optimization");
    for (const LinkInput& input : inputs_) {
      if (input.type != CodeType::ptx && input.type != CodeType::cubin) continue;
      throw std::invalid_argument(cat("linking to ltoir would lose the ", name_of(input.type), " '",
                                      input.name, "', which has no LTO IR"));
    }
    const GilRelease gil_release;
    require_nvjitlink(13, 3, "linking to ltoir");
    return link_to_ltoir(inputs_, options_);
  }

  // The logs stay readable after the linker has been closed.
  void release() override {
    user_handle_.reset();
    inputs_.clear();
    std::string().swap(outcome_.code);
    std::string().swap(extras_.ptx);
  }

  std::vector<LinkInput> inputs_;
  const LinkerOptions options_;
  LinkOutcome outcome_;
  ObjectCode::Options extras_;
  UserLinkHandle user_handle_;
  std::atomic<bool> has_linked_{false};
};

}  // namespace

Linker::Linker(const std::vector<ObjectCode>& inputs, LinkerOptions options) {
  if (inputs.empty()) throw std::invalid_argument("a Linker needs at least one ObjectCode");
  check_thread_counts(options);
  options.arch = resolve_arch(options.arch);
  if (options.incremental) {
    if (options.ptx) throw std::invalid_argument("an incremental link cannot stop at PTX");
    require_nvjitlink(13, 2, "the option incremental");
    // Before nvJitLink 13.6, its cache is not safe for an incremental link with LTO.
    options.no_cache = options.no_cache || options.link_time_optimization;
  }
  std::vector<LinkInput> copies;
  ObjectCode::SymbolMapping symbols;
  for (const ObjectCode& input : inputs) {
    copies.push_back(to_input(*acquire<ObjectCodeImpl>(input), copies.size()));
    symbols.insert(input.symbol_mapping().begin(), input.symbol_mapping().end());
  }
  Access::adopt(*this, make<LinkerImpl>(std::move(copies), std::move(symbols), std::move(options)));
}

ObjectCode Linker::link(CodeType target) const {
  const auto self = acquire<LinkerImpl>(*this);
  if (target != CodeType::cubin && target != CodeType::ptx && target != CodeType::ltoir)
    throw std::invalid_argument(
        cat("Unsupported target_type '", name_of(target), "': a Linker makes 'cubin', 'ptx' or 'ltoir'"));
  return self->link(target);
}

std::string Linker::error_log() const { return peek<LinkerImpl>(*this).logs().error_log; }
std::string Linker::info_log() const { return peek<LinkerImpl>(*this).logs().info_log; }
void* Linker::handle() const { return acquire<LinkerImpl>(*this)->handle(); }

}  // namespace tenure
