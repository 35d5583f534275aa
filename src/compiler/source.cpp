#include "compiler/source.hpp"

#include <array>
#include <stdexcept>

#include "base/text.hpp"
#include "code/image.hpp"
#include "compiler/options.hpp"

namespace tenure::detail {
namespace {

std::string as_module(std::string bytes) {
  if (is_bitcode(bytes)) return bytes;
  return as_text(std::move(bytes));
}

}  // namespace

void refuse_nul(std::string_view text, std::string_view what) {
  if (text.find('\0') != std::string_view::npos)
    throw std::invalid_argument(cat(what, " has a NUL character in it"));
}

Source make_source(std::string text, SourceType type, ProgramOptions options) {
  refuse_nul(options.name, "the name");
  check_thread_counts(options);
  options.arch = resolve_arch(options.arch);
  if (type == SourceType::nvvm) {
    for (auto& [name, module] : options.extra_sources) module = as_module(std::move(module));
    return {as_module(std::move(text)), type, std::move(options)};
  }
  if (!options.extra_sources.empty()) throw std::invalid_argument("extra_sources is only for NVVM IR");
  text = type == SourceType::ptx ? as_ascii(std::move(text)) : as_text(std::move(text));
  refuse_nul(text, "the source");
  return {std::move(text), type, std::move(options)};
}

void Source::require_target(CodeType target) const {
  if (target == CodeType::ptx || (target == CodeType::cubin && type != SourceType::nvvm) ||
      (target == CodeType::ltoir && type != SourceType::ptx))
    return;
  constexpr std::array kTargets{"C++ compiles to 'ptx', 'cubin' or 'ltoir'",
                                "PTX compiles to 'ptx' or 'cubin'", "NVVM IR compiles to 'ptx' or 'ltoir'"};
  throw std::invalid_argument(
      cat("Unsupported target_type '", name_of(target), "': ", kTargets.at(static_cast<std::size_t>(type))));
}

}  // namespace tenure::detail
