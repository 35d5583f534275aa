#include "compiler/caching.hpp"

#include <cstdlib>
#include <set>
#include <stdexcept>

#include "base/interpreter.hpp"
#include "base/sha256.hpp"
#include "base/text.hpp"
#include "code/image.hpp"
#include "compiler/debug_source.hpp"
#include "compiler/includes.hpp"
#include "compiler/nvjitlink.hpp"
#include "compiler/nvrtc.hpp"
#include "compiler/nvvm.hpp"
#include "compiler/options.hpp"
#include "platform/file_system.hpp"

namespace tenure {
namespace detail {
namespace {

// Change this version when the same inputs come to mean other bytes.
constexpr std::string_view kKeyVersion = "tenure program 1";

// Users' caches hold these digests, so neither the fields of key_of() nor their order may change.
struct Key {
  std::string digest;
  Includes includes;
};

void require_cacheable(const ProgramOptions& options, bool has_extra_digest) {
  for (const auto& [name, file] : {std::pair{"create_pch", &options.create_pch},
                                   {"time", &options.time},
                                   {"fdevice_time_trace", &options.fdevice_time_trace}}) {
    if (!file->empty())
      throw std::invalid_argument(
          cat(name, " has the side effect of writing a file, which a cache would skip"));
  }
  if (!has_extra_digest && (options.pch || !options.use_pch.empty() || !options.pch_dir.empty())) {
    throw std::invalid_argument(
        "a cache cannot see into the precompiled headers of pch, use_pch and pch_dir: give "
        "make_program_cache_key() an extra_digest that stands for them");
  }
}

void add_compiler(Sha256& hash, const std::string& build, const Flags& flags) {
  hash.add_field(build).add_field(cat(flags.size()));
  for (const std::string& flag : flags) hash.add_field(flag);
}

Key key_of(const Source& source, CodeType target, const CacheKeyOptions& more) {
  const GilRelease gil_release;
  const ProgramOptions& options = source.options;
  Key key;
  Sha256 hash;
  hash.add_field(kKeyVersion).add_field(cat(static_cast<int>(source.type), name_of(target)));
  hash.add_field(source.text).add_field(options.name);
  hash.add_field(more.extra_digest ? "given " + *more.extra_digest : "");
  if (source.type == SourceType::cxx) {
    require_cacheable(options, more.extra_digest.has_value());
    add_compiler(hash, nvrtc_build(), options.flags(CompilerBackend::nvrtc, target));
    key.includes = find_includes(source);
    hash.add_field(key.includes.contents);
    for (const std::string& name : std::set(more.name_expressions.begin(), more.name_expressions.end()))
      hash.add_field(name);
    if (const std::string file = debug_source_path(source); !file.empty()) hash.add_field("from " + file);
  } else if (source.type == SourceType::ptx) {
    add_compiler(hash, nvjitlink_build(), linker_options_of(options).flags());
  } else {
    add_compiler(hash, nvvm_build(), options.flags(CompilerBackend::nvvm, target));
    hash.add_field(options.use_libdevice ? read_libdevice() : "");
    for (const auto& [name, module] : options.extra_sources) hash.add_field(name).add_field(module);
  }
  for (const std::string& option : options.ptxas_options) {
    if (option.find("-optf") != std::string::npos || option.find("-options-file") != std::string::npos)
      key.includes.unresolved = option;
  }
  key.digest = hash.digest();
  return key;
}

// The value under a key is the code alone. The symbols have a second entry, whose key covers that code.
std::string symbols_key(const std::string& key, const std::string& code) {
  return Sha256().add_field(key).add_field(code).digest();
}

// A user's cache has no checksum, and anything may have been put under a key.
bool looks_complete(const std::string& code, CodeType target) {
  if (target == CodeType::cubin) return is_binary(code) && truncation_of(code).empty();
  return target == CodeType::ptx ? header_of_ptx(code).version != 0 : is_bitcode(code);
}

std::optional<Compiled> load(ProgramCache& cache, const std::string& key, CodeType target,
                             const std::set<std::string>& names) {
  auto code = cache.get(key);
  if (!code || !looks_complete(*code, target)) return {};
  Compiled result{.code = *std::move(code)};
  const std::string symbols = names.empty() ? "" : cache.get(symbols_key(key, result.code)).value_or("");
  std::size_t at = 0;
  for (const std::string& name : names) {
    const std::size_t end = symbols.find('\n', at);
    if (end == std::string::npos) return {};
    result.symbols[name] = symbols.substr(at, end - at);
    at = end + 1;
  }
  return result;
}

void store(ProgramCache& cache, const std::string& key, const Compiled& result) {
  const std::string code = result.ptx.empty() ? result.code : with_ptx(result.code, as_ascii(result.ptx));
  cache.put(key, code);
  std::string symbols;
  for (const auto& [name, symbol] : result.symbols) symbols += symbol + "\n";
  if (!symbols.empty()) cache.put(symbols_key(key, code), symbols);
}

}  // namespace

Compiled compile_through(ProgramCache& cache, const Source& source, CodeType target,
                         const std::vector<std::string>& names, FunctionRef<Compiled()> compile) {
  const Key key = key_of(source, target, {.name_expressions = names});
  if (!key.includes.unresolved.empty()) return compile();
  const auto wanted =
      source.type == SourceType::cxx ? std::set(names.begin(), names.end()) : std::set<std::string>();
  if (auto found = load(cache, key.digest, target, wanted)) return *std::move(found);
  Compiled result = compile();
  // If a header was saved meanwhile, there is no telling which version the compiler read.
  const Key after = key_of(source, target, {.name_expressions = names});
  if (after.digest == key.digest && after.includes.times == key.includes.times)
    store(cache, key.digest, result);
  return result;
}

}  // namespace detail

std::string make_program_cache_key(std::string source, SourceType type, ProgramOptions options,
                                   CodeType target, const CacheKeyOptions& more) {
  using namespace detail;
  const Source whole = make_source(std::move(source), type, std::move(options));
  whole.require_target(target);
  const Key key = key_of(whole, target, more);
  if (!key.includes.unresolved.empty() && !more.extra_digest) {
    throw std::invalid_argument(cat("a cache cannot follow the include of ", key.includes.unresolved,
                                    ": give an extra_digest that stands for what it reads"));
  }
  return key.digest;
}

std::uint64_t detail::checked_limit(std::optional<std::uint64_t> max_size_bytes) {
  if (max_size_bytes == 0U) throw std::invalid_argument("max_size_bytes must be positive, if it is given");
  return max_size_bytes.value_or(UINT64_MAX);
}

std::string detail::user_cache_folder() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && *cache == '/') return cat(cache, "/tenure");
  if (const auto home = home_folder()) return *home + "/.cache/tenure";
  throw Error("this user has no home folder to keep a cache in; set XDG_CACHE_HOME");
}

}  // namespace tenure
