#include "ptx/scope.hpp"

#include <charconv>

#include "ptx/lexer.hpp"

namespace sim::ptx {
namespace {

constexpr std::size_t kMaxNesting = 256;
constexpr Operand kUnused = ~Operand{0};

}  // namespace

void Scopes::enter_function(std::uint32_t index) {
  function_ = index;
  temporaries_.clear();
}

void Scopes::open(std::uint32_t line) {
  if (scopes_.size() > kMaxNesting) unsupported(line, {"blocks are nested too deeply"});
  const std::size_t frame_bytes = scopes_.back().frame_bytes;
  scopes_.emplace_back().frame_bytes = frame_bytes;
}

void Scopes::close() {
  const Scope scope = std::move(scopes_.back());
  scopes_.pop_back();
  for (const LabelUse& use : scope.uses) {
    if (auto label = scope.labels.find(use.name); label != scope.labels.end()) {
      function().labels[use.index] = label->second;
    } else if (at_top()) {
      malformed(use.line, {"unknown label '", use.name, "'"});
    } else {
      scopes_.back().uses.push_back(use);
    }
  }
}

void Scopes::declare(std::string_view name, Symbol symbol, std::uint32_t line) {
  auto [entry, fresh] = scopes_.back().symbols.emplace(name, symbol);
  if (fresh || symbol.kind == Symbol::external) return;
  if (entry->second.kind != Symbol::external) malformed(line, {"'", name, "' is declared twice"});
  entry->second = symbol;
}

Symbol Scopes::declare_linked(std::string_view name, Symbol symbol) {
  return scopes_.back().symbols[name] = linked_names_.emplace(name, symbol).first->second;
}

void Scopes::declare_registers(std::string_view name, Type type, std::optional<std::uint64_t> count,
                               std::uint32_t line) {
  if (!count) {
    declare(name, {Symbol::reg, type, kUnused}, line);
  } else if (!scopes_.back().ranges.emplace(name, Registers{type, *count}).second) {
    malformed(line, {"'", name, "' is declared twice"});
  }
}

Symbol Scopes::new_register(Type type) {
  const Operand row = function().registers;
  function().registers += type.bits == 128 ? 2 : 1;
  return {Symbol::reg, type, row};
}

std::optional<Symbol> Scopes::find(std::string_view name) {
  const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
  std::uint64_t number = UINT64_MAX;
  std::from_chars(stem.end(), name.end(), number);
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    if (auto found = scope->symbols.find(name); found != scope->symbols.end()) {
      Symbol& symbol = found->second;
      if (symbol.kind == Symbol::reg && symbol.index == kUnused) symbol = new_register(symbol.type);
      return symbol;
    }
    if (auto range = scope->ranges.find(stem); range != scope->ranges.end() && number < range->second.count) {
      return scope->symbols[name] = new_register(range->second.type);
    }
  }
  return std::nullopt;
}

Slot Scopes::allocate_local(std::size_t size, std::size_t alignment, std::uint32_t line) {
  std::size_t& used = scopes_.back().frame_bytes;
  const Slot slot{align_up(used, alignment), size};
  used = slot.offset + size;
  if (used > kMaxLocal) malformed(line, {"'", function().name, "' needs more than 512 KiB of local memory"});
  function().frame_bytes = std::max<std::uint32_t>(function().frame_bytes, used);
  function().frame_alignment = std::max<std::uint32_t>(function().frame_alignment, alignment);
  return slot;
}

void Scopes::define_label(std::string_view name, std::uint32_t line) {
  if (!scopes_.back().labels.emplace(name, function().code.size()).second) {
    malformed(line, {"label '", name, "' is defined twice"});
  }
}

std::uint32_t Scopes::use_label(std::string_view name, std::uint32_t line) {
  const auto index = static_cast<std::uint32_t>(function().labels.size());
  function().labels.push_back(0);
  scopes_.back().uses.push_back({name, index, line});
  return index;
}

Operand Scopes::constant(Word value) {
  auto [entry, fresh] = constants_.emplace(value, constants_.size() | kConstant);
  if (fresh) program_.constants.insert(program_.constants.end(), kWarpSize, value);
  return entry->second;
}

Operand Scopes::temporary(std::size_t n) {
  while (temporaries_.size() <= n) temporaries_.push_back(new_register(kB64).index);
  return temporaries_[n];
}

}  // namespace sim::ptx
