#include "compiler/link_symbols.hpp"

#include <elf.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/text.hpp"
#include "code/ptx_tokens.hpp"

namespace tenure::detail {
namespace {

constexpr Elf64_Word kPrototypeSection = SHT_LOPROC + 2;
constexpr unsigned kSpaceMask = 0xE0;  // A variable's st_other has its memory space in these bits.
constexpr unsigned kGlobalSpace = 0x20;
constexpr unsigned kSharedSpace = 0x40;
constexpr unsigned kConstantSpace = 0x80;

// A field that is empty or zero is not known, and agrees with anything.
struct Symbol {
  std::string name;
  bool is_defined = false;
  bool is_weak = false;
  std::string_view kind;
  std::uint64_t size = 0;
  std::string prototype;
};

// The value is zero beyond the end of the bytes.
template <class Value>
Value value_at(std::string_view bytes, std::uint64_t offset) {
  Value value{};
  if (offset < bytes.size()) bytes.copy(reinterpret_cast<char*>(&value), sizeof(value), offset);
  return value;
}

std::string_view from(std::string_view bytes, std::uint64_t offset) {
  return bytes.substr(std::min<std::uint64_t>(offset, bytes.size()));
}

std::string_view string_at(std::string_view table, std::uint64_t offset) {
  table = from(table, offset);
  return table.substr(0, table.find('\0'));
}

std::string_view kind_of(const Elf64_Sym& symbol) {
  if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC) return "a function";
  switch (symbol.st_other & kSpaceMask) {
    case kGlobalSpace: return "a __device__ variable";
    case kSharedSpace: return "a __shared__ variable";
    case kConstantSpace: return "a __constant__ variable";
    default: return {};
  }
}

std::vector<Symbol> symbols_of_cubin(std::string_view cubin) {
  const auto header = value_at<Elf64_Ehdr>(cubin, 0);
  const auto section = [&](std::uint64_t index) {
    return value_at<Elf64_Shdr>(cubin, header.e_shoff + index * header.e_shentsize);
  };
  const auto contents = [&](const Elf64_Shdr& of) { return from(cubin, of.sh_offset).substr(0, of.sh_size); };
  std::string_view table;
  std::string_view strings;
  std::map<std::uint64_t, std::uint32_t> prototypes;  // From a symbol's index to an offset in `strings`.
  for (unsigned index = 0; index < header.e_shnum; ++index) {
    const Elf64_Shdr current = section(index);
    const std::string_view bytes = contents(current);
    if (current.sh_type == SHT_SYMTAB) {
      table = bytes;
      strings = contents(section(current.sh_link));
    }
    for (std::size_t at = 0; current.sh_type == kPrototypeSection && at < bytes.size(); at += 8)
      prototypes[value_at<std::uint32_t>(bytes, at)] = value_at<std::uint32_t>(bytes, at + 4);
  }

  std::vector<Symbol> symbols;
  for (std::size_t index = 0; index < table.size() / sizeof(Elf64_Sym); ++index) {
    const auto entry = value_at<Elf64_Sym>(table, index * sizeof(Elf64_Sym));
    if (ELF64_ST_BIND(entry.st_info) == STB_LOCAL || kind_of(entry).empty()) continue;
    const bool is_function = ELF64_ST_TYPE(entry.st_info) == STT_FUNC;
    // The linker gives an extern __shared__ array a section, although it has no size and defines nothing.
    Symbol symbol{.name = std::string(string_at(strings, entry.st_name)),
                  .is_defined = entry.st_shndx != SHN_UNDEF && (is_function || entry.st_size != 0),
                  .is_weak = ELF64_ST_BIND(entry.st_info) == STB_WEAK,
                  .kind = kind_of(entry),
                  .size = is_function ? 0 : entry.st_size};
    if (const auto found = prototypes.find(index); found != prototypes.end()) {
      // The types of the result and the parameters come first, and a calling convention may follow a '|'.
      const std::string_view prototype = string_at(strings, found->second);
      symbol.prototype = prototype.substr(0, prototype.find('|'));
    }
    symbols.push_back(std::move(symbol));
  }
  return symbols;
}

// Returns only the functions, kernels and variables that the PTX defines as visible and not weak.
std::vector<Symbol> definitions_in_ptx(std::string_view ptx) {
  std::vector<Symbol> symbols;
  Tokens tokens(ptx);
  for (auto token = tokens.next(); !token.empty(); token = tokens.next()) {
    if (token != ".visible") continue;
    token = tokens.next();
    const bool is_function = token == ".func" || token == ".entry";
    std::string_view name;
    int depth = 0;
    for (token = tokens.next(); !token.empty() && token != "{" && token != ";"; token = tokens.next()) {
      if (token == "(") ++depth;
      if (depth == 0 && name.empty() && token.find_first_of(".0123456789") != 0) name = token;
      if (token == ")") --depth;
    }
    if (!is_function || token == "{") symbols.push_back({.name = std::string(name), .is_defined = true});
  }
  return symbols;
}

std::vector<Symbol> symbols_of(const LinkInput& input, const LinkerOptions& options) {
  if (input.type == CodeType::ltoir || input.type == CodeType::library) return {};
  const std::string cubin = relocatable_cubin(input, options);
  return cubin.empty() ? definitions_in_ptx(input.ptx) : symbols_of_cubin(cubin);
}

struct Mention {
  Symbol symbol;
  const LinkInput* input;
};

// Returns the rest of a sentence that starts with the symbol's name, or nothing if the two agree.
std::string conflict_between(const Mention& first, const Mention& second) {
  const Symbol& a = first.symbol;
  const Symbol& b = second.symbol;
  const std::string in_a = cat(" in '", first.input->name, "'");
  const std::string in_b = cat(" in '", second.input->name, "'");
  if (a.is_defined && b.is_defined)
    return a.is_weak || b.is_weak ? "" : cat("is defined both", in_a, " and", in_b);
  if (!a.kind.empty() && !b.kind.empty() && a.kind != b.kind)
    return cat("is ", a.kind, in_a, " and ", b.kind, in_b);
  if (a.size != 0 && b.size != 0 && a.size != b.size)
    return cat("has ", a.size, " bytes", in_a, " and ", b.size, in_b);
  if (!a.prototype.empty() && !b.prototype.empty() && a.prototype != b.prototype)
    return cat("has different parameters or results", in_a, " and", in_b);
  return {};
}

}  // namespace

void require_consistent_symbols(std::span<const LinkInput> inputs, const LinkerOptions& options) {
  if (inputs.size() < 2 && !options.link_time_optimization) return;
  std::unordered_map<std::string, std::vector<Mention>> mentions;
  for (const LinkInput& input : inputs) {
    for (Symbol& symbol : symbols_of(input, options)) {
      std::vector<Mention>& earlier = mentions[symbol.name];
      Mention mention{std::move(symbol), &input};
      for (const Mention& other : earlier) {
        if (const std::string conflict = conflict_between(other, mention); !conflict.empty()) {
          throw LinkError(NVJITLINK_ERROR_INVALID_INPUT, "nvJitLinkAddData",
                          cat("'", other.symbol.name, "' ", conflict));
        }
      }
      // The first mention and a strong definition stand for the rest, which have agreed with them.
      if (earlier.empty() || (mention.symbol.is_defined && !mention.symbol.is_weak))
        earlier.push_back(std::move(mention));
    }
  }
}

}  // namespace tenure::detail
