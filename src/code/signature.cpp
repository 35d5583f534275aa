#include "code/signature.hpp"

#include <cctype>
#include <unordered_map>
#include <unordered_set>

#include "code/fatbin.hpp"
#include "code/ptx_tokens.hpp"

namespace tenure::detail {
namespace {

// Narrows a parameter's kind by one token of its declaration.
ParameterKind refine(ParameterKind kind, std::string_view token) {
  if (token == "[") return ParameterKind::aggregate;
  if (token.starts_with(".ptr")) return ParameterKind::pointer;
  if (token == ".f32" || token == ".f64") return ParameterKind::floating;
  const bool integer = token.size() > 2 && (token.starts_with(".u") || token.starts_with(".s")) &&
                       std::isdigit(static_cast<unsigned char>(token[2])) != 0;
  return integer ? ParameterKind::integer : kind;
}

// The parameters that the body loads, and then uses as an address or converts to one. Code that is not
// optimized copies a value from register to register first.
std::unordered_set<std::string_view> pointers_in_body(Tokens& tokens) {
  std::unordered_map<std::string_view, std::string_view> loaded_from;
  std::unordered_set<std::string_view> pointers;
  const auto note_address = [&](std::string_view name) {
    if (const auto source = loaded_from.find(name); source != loaded_from.end())
      pointers.insert(source->second);
  };
  int depth = 0;
  for (auto token = tokens.next(); !token.empty(); token = tokens.next()) {
    if (token == "{") ++depth;
    if (token == "}") --depth;
    if ((token == "}" || token == ";") && depth == 0) break;
    // The brackets of a texture or a surface instruction hold a handle, and then a comma.
    if (token == "[") {
      const std::string_view base = tokens.next();
      if (tokens.next() != ",") note_address(base);
    }
    const bool load = token == "ld.param.u64" || token == "ld.param.b64";
    const bool copy = token == "mov.u64" || token == "mov.b64";
    if (!load && !copy && token != "cvta.to.global.u64") continue;
    const std::string_view target = tokens.next();
    if (target == "{") ++depth;
    if (tokens.next() != ",") continue;
    const std::string_view source = tokens.next();
    if (source == "{") ++depth;
    if (load) {
      loaded_from[target] = tokens.next();
    } else if (!copy) {
      note_address(source);
    } else if (const auto known = loaded_from.find(source); known != loaded_from.end()) {
      loaded_from.try_emplace(target, known->second);
    }
  }
  return pointers;
}

std::vector<ParameterKind> kinds_in_entry(Tokens tokens) {
  if (tokens.next() != "(") return {};

  std::vector<ParameterKind> kinds;
  std::vector<std::string_view> names;
  for (auto token = tokens.next(); !token.empty() && token != ")"; token = tokens.next()) {
    if (token == ".param") {
      kinds.push_back(ParameterKind::unknown);
      names.emplace_back();
    } else if (!kinds.empty()) {
      kinds.back() = refine(kinds.back(), token);
      if (token != "," && kinds.back() != ParameterKind::aggregate) names.back() = token;
    }
  }
  const auto pointers = pointers_in_body(tokens);
  for (std::size_t index = 0; index < kinds.size(); ++index) {
    if (kinds[index] == ParameterKind::integer && pointers.contains(names[index]))
      kinds[index] = ParameterKind::pointer;
  }
  return kinds;
}

}  // namespace

RecordedKinds::RecordedKinds(std::string_view ptx, std::string_view code) {
  if (ptx.empty()) ptx = unpacked_ = ptx_in_fatbin(code);
  Tokens tokens(ptx);
  for (auto token = tokens.next(); !token.empty(); token = tokens.next()) {
    if (token != ".entry") continue;
    const std::string_view name = tokens.next();
    if (!name.empty()) entries_.try_emplace(name, name.end(), ptx.end());
  }
  pointers_ = pointers_in_debug_info(ptx);
}

std::vector<ParameterKind> RecordedKinds::of(const std::string& symbol) const {
  const auto entry = entries_.find(symbol);
  if (entry == entries_.end()) return {};
  std::vector<ParameterKind> kinds = kinds_in_entry(Tokens(entry->second));
  const auto pointers = pointers_.find(symbol);
  if (pointers == pointers_.end() || pointers->second.size() != kinds.size()) return kinds;
  for (std::size_t index = 0; index < kinds.size(); ++index) {
    if (pointers->second[index]) kinds[index] = ParameterKind::pointer;
  }
  return kinds;
}

}  // namespace tenure::detail
